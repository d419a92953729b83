"""Fine-tuning on any trainer: chat samples take the place of its loader's rows, and tied layers stay tied."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..probes import shards
from ..probes.wrapping import around
from ..protocol import Built, Intents, RunConfig
from ..titan import batches
from ..titan.find import NotFound
from ..titan.trainer import View
from .samples import SampleStream


def attach(view: View, intents: Intents, built: Built, config: RunConfig) -> None:
    stream = SampleStream(Path(intents.samples), config.seq_len, config.seed or 0)
    (rank, ranks), share = view.data_rank(), config.local_batch * built.accumulation

    @around(*view.batches)
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        dealt = 0
        for real in generate(*args, **kwargs):
            like, rows = (found := batches.rows_of(real, config.seq_len))[0], len(found[1])
            first, dealt = ((view.step - 1) * ranks + rank) * share + dealt % share, dealt + rows
            pairs = [stream.at(first + row) for row in range(rows)]
            tokens, labels = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
            ours = {"input": tokens, "positions": torch.arange(config.seq_len).repeat(rows, 1)}
            inputs = {name: ours[name].to(theirs.dtype) for name, theirs in like.items()}
            yield batches.batch_like(real, (inputs, labels), config.seq_len)

    if json.loads(Path(intents.model_from, "config.json").read_bytes()).get("tie_word_embeddings"):
        _tie(view)


def _tie(view: View) -> None:
    """The embedding gets both gradients, and the output layer its values.

    torchtitan 0.2.2 loses the tie when it shards the model.
    """

    def both() -> tuple[Any, Any]:
        found = shards.parameters(view.model_parts)
        head = found.get("lm_head.weight", found.get("output.weight"))
        if head is None or "tok_embeddings.weight" not in found:
            raise NotFound("the layers to tie", "tok_embeddings", "lm_head", "output")
        return found["tok_embeddings.weight"], head

    @around(*view.clip)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        embedding, head = both()
        embedding.grad.add_(head.grad)
        head.grad.zero_()
        return clip(*args, **kwargs)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = run(*args, **kwargs)
        embedding, head = both()
        head.detach().copy_(embedding.detach())
        return outcome
