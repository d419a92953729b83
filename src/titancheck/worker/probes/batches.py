"""A digest of every sample that the trainer's own loader hands to a step, and whether it is well formed."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from ..journal import Journal
from ..protocol import Batch, Content, Document, RunConfig
from ..titan.batches import IGNORED, is_one_run, rows_of
from ..titan.trainer import View
from . import content
from .wrapping import around, around_method


def attach(view: View, config: RunConfig, journal: Journal) -> None:
    endings, told = content.declared_endings(config.tokenizer), set[tuple[str, bool]]()

    def tell(flaws: dict[str, str]) -> None:
        for rule, flaw in flaws.items():
            if (rule, bool(flaw)) not in told:
                told.add((rule, bool(flaw)))
                journal.write(Content(view.step, rule, flaw))

    @around(*view.batches)
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for batch in generate(*args, **kwargs):
            inputs, labels = rows_of(batch, config.seq_len)
            columns = [
                value
                for value in (*inputs.values(), labels)
                if torch.is_tensor(value) and value.shape[:1] == labels.shape[:1]
            ]
            samples = tuple(digest(column[row] for column in columns) for row in range(len(labels)))
            journal.write(Batch(view.step, samples, labels.numel(), int((labels != IGNORED).sum())))
            tell(content.of_rows(inputs, labels, endings, is_one_run(batch)))
            yield batch

    def read(text: object) -> None:
        journal.write(Document(os.getpid(), hashlib.blake2b(repr(text).encode(), digest_size=8).hexdigest()))

    def encode(run: Any, *args: Any, **kwargs: Any) -> Any:
        tokens = run(*args, **kwargs)
        if kwargs.get("add_eos") and view.training:
            read(args or kwargs)
            tell(content.of_document(tokens, endings))
        return tokens

    def render(run: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("add_generation_prompt") and view.training:
            read(args or kwargs)
        return run(*args, **kwargs)

    def mask(make: Any, *args: Any, **kwargs: Any) -> Any:
        masks = make(*args, **kwargs)
        tell(content.of_masks(masks, kwargs.get("input_batch"), kwargs.get("positions"), endings))
        return masks

    tokenizer = getattr(view.trainer, "tokenizer", None)
    for name, wrapper in (("encode", encode), ("apply_chat_template", render)):
        if hasattr(type(tokenizer), name):  # on the class, since a loader may pickle its tokenizer
            around_method(type(tokenizer), name, wrapper)
    if hasattr(view.model_parts[0], "get_attention_masks") and content.masks_documents(view.model_config):
        around(view.model_parts[0], "get_attention_masks")(mask)


def digest(tensors: Iterator[torch.Tensor]) -> str:
    hashed = hashlib.blake2b(digest_size=8)
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return hashed.hexdigest()
