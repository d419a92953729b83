"""Rules for text batches. Each function gives the rules that it could apply, each with its flaw or none.

They run in the rank, so that no text or token of the user's is written down.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..titan.batches import IGNORED
from ..titan.tree import sections

Flaws = dict[str, str]


def declared_endings(folder: str) -> torch.Tensor:
    """The id of the token that ends a document, from the tokenizer's files. Empty if they name none."""
    try:
        token = json.loads(Path(folder, "tokenizer_config.json").read_bytes())["eos_token"]
        import tokenizers

        id_ = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json"))).token_to_id(
            token["content"] if isinstance(token, dict) else token
        )
    except Exception:  # another kind of tokenizer; `data` then leaves delimiters off its list
        id_ = None
    return torch.tensor([] if id_ is None else [id_], dtype=torch.long)


def masks_documents(model_config: Any) -> bool:
    kinds = [
        getattr(one, name, None) for one in sections(model_config) for name in ("attn_mask_type", "mask_type")
    ]
    return "block_causal" in kinds or "causal" not in kinds


def of_document(tokens: Sequence[int], endings: torch.Tensor) -> Flaws:
    if not len(endings):
        return {}
    flaw = f"a document does not end with the tokenizer's end-of-text token, {int(endings[0])}"
    return {"documents are delimited": "" if tokens and tokens[-1] == endings[0] else flaw}


def of_rows(inputs: Mapping[str, Any], labels: torch.Tensor, endings: torch.Tensor, one_run: bool) -> Flaws:
    """With `one_run`, the rows are cut from one run of tokens, and each goes on from the last."""
    tokens: Any = inputs.get("input")
    positions: Any = inputs.get("positions")
    if (
        not (torch.is_tensor(tokens) and tokens.ndim == 2 and tokens.shape == labels.shape)
        or tokens.is_floating_point()
    ):
        return {}
    tokens, labels = tokens.cpu(), labels.cpu()
    counted = labels[:, :-1] != IGNORED
    ends = torch.isin(labels[:, :-1], endings)
    placed = torch.is_tensor(positions) and positions.shape == labels.shape
    restarts = positions.cpu()[:, 1:] == 0 if placed else torch.zeros_like(ends)
    unshifted = counted & ~restarts & ~ends & (labels[:, :-1] != tokens[:, 1:])
    flaws = {"labels are the inputs shifted": _first(unshifted, "a label is not the next input")}
    if placed:
        positions = positions.cpu()
        flaw = _first(positions[: 1 if one_run else None, :1] != 0, "a sample's positions do not start at 0")
        flaw = flaw or _first(~restarts & (positions.diff() != 1), "positions neither count up nor restart")
        # A conversation holds many end-of-text tokens, and ignores some of its labels.
        text = counted.all(1, keepdim=True) & bool(len(endings))
        after = torch.isin(tokens[:, :-1], endings)
        # Some loaders keep that token as an input, and some only as a label.
        kept = ends & torch.isin(tokens[:, 1:], endings)
        last = torch.arange(ends.shape[1]) == ends.shape[1] - 1
        full = positions[:, :-1] == labels.shape[1] - 1  # a document longer than the context is cut there
        flaw = flaw or _first(text & restarts & ~(ends | after | full), "positions restart inside a document")
        missed = text & ends & ~restarts & ~(kept & (restarts.roll(-1, 1) | last))
        flaws["positions follow the documents"] = flaw or _first(
            missed, "positions run on past a document's end"
        )
    return flaws


def of_masks(masks: Any, tokens: Any, positions: Any, endings: torch.Tensor) -> Flaws:
    """A token sees the one before it, unless a document ends between them."""
    if torch.is_tensor(positions):
        apart = positions.cpu().reshape(-1, positions.shape[-1])[:, 1:] == 0
    elif torch.is_tensor(tokens) and len(endings):
        apart = torch.isin(tokens.cpu()[:, :-1], endings)
    else:
        return {}
    device = (tokens if positions is None else positions).device
    rows, keys = torch.meshgrid(*(torch.arange(size, device=device) for size in apart.shape), indexing="ij")
    joined = []
    for mask in masks.values() if isinstance(masks, Mapping) else [masks]:
        if hasattr(mask, "mask_mod"):
            joined.append(mask.mask_mod(rows, rows * 0, keys + 1, keys).expand(apart.shape).cpu())
        elif hasattr(mask, "cu_seq_q"):
            joined.append(~torch.isin(rows * (apart.shape[1] + 1) + keys + 1, mask.cu_seq_q).cpu())
    if not joined:
        return {}
    seen = torch.stack(joined).any(0)  # one layer's mask may cut more, as into chunks
    flaw = _first(seen & apart, "the attention mask joins two documents")
    return {
        "masks follow the documents": flaw or _first(~seen & ~apart, "the attention mask splits a document")
    }


def _first(wrong: torch.Tensor, words: str) -> str:
    places = wrong.nonzero().tolist()
    return f"{words}, at token {places[0][1]} of sample {places[0][0]}" if places else ""
