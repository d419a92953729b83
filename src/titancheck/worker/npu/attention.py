"""Fused dense attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .rules import FLOAT, NotEmulated, dims, floats, operator, require, same_type, unused, wide

INT32_MAX = 2**31 - 1
COMPRESSED_MASK = (2048, 2048)


def future(queries: int, keys: int, *, from_end: bool) -> Tensor:
    """True where a query may not look. `from_end` lines the last query up with the last key."""
    return torch.ones(queries, keys, dtype=torch.bool).triu(1 + (keys - queries if from_end else 0))


def softmax_with_statistics(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The probabilities, and the row maximum and sum that kernels keep for the backward pass."""
    peak = scores.detach().amax(-1, keepdim=True)
    if bool(peak.isneginf().any()):
        raise NotEmulated("a query that may see no key")
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    return weights / total, peak[..., 0], total.detach()[..., 0]


@operator
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = INT32_MAX,
    next_tockens: int = INT32_MAX,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    require(padding_mask is None, "padding_mask must be None")
    require(0 < keep_prob <= 1, f"keep_prob must be above 0 and at most 1, not {keep_prob}")
    input_layout = input_layout.upper()
    require(input_layout in ("BSH", "SBH", "BSND", "BNSD", "TND"), f"unknown input_layout {input_layout!r}")
    require(0 <= sparse_mode <= 8, f"sparse_mode must be from 0 to 8, not {sparse_mode}")
    require(sparse_mode <= 6 or input_layout == "TND", f"sparse_mode {sparse_mode} needs input_layout TND")
    require(not softmax_layout or softmax_layout == input_layout == "TND", "softmax_layout is for TND only")
    if input_layout not in ("BNSD", "BSND"):
        raise NotEmulated(f"input_layout {input_layout}")
    unused(pse=pse, prefix=prefix, sink=sink, dropout_mask=dropout_mask, keep_prob=keep_prob < 1)
    unused(actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen)
    floats(FLOAT, query=query, key=key, value=value)
    same_type(query=query, key=key, value=value)
    dims(4, query=query, key=key, value=value)
    require(min(t.numel() for t in (query, key, value)) > 0, "query, key and value may not be empty")
    q, k, v = (wide(t) if input_layout == "BNSD" else wide(t).transpose(1, 2) for t in (query, key, value))
    heads, size = q.shape[1], q.shape[3]
    require(heads == head_num and heads <= 256, f"head_num {head_num} must be query's {heads}, at most 256")
    require(heads % k.shape[1] == 0, f"{heads} query heads are no multiple of {k.shape[1]} key heads")
    require(k.shape[:3] == v.shape[:3] and len(q) == len(k), "query, key and value disagree in shape")
    require(768 >= size == k.shape[3] >= v.shape[3], "head sizes must be 768 ≥ query = key ≥ value")
    k, v = (t.repeat_interleave(heads // t.shape[1], dim=1) for t in (k, v))
    scores = q @ k.mT * scale
    if atten_mask is not None:  # without one, sparse_mode has no effect
        hidden = _hidden(atten_mask, sparse_mode, scores.shape, pre_tockens, next_tockens)
        scores = scores.masked_fill(hidden, -torch.inf)
    probabilities, peak, total = softmax_with_statistics(scores)
    out = (probabilities @ v).to(query.dtype)
    out = out if input_layout == "BNSD" else out.transpose(1, 2).contiguous()
    peak, total = (t.float()[..., None].repeat(1, 1, 1, 8) for t in (peak, total))
    return out, peak, total, query.new_empty(0), 0, 0, 0


def _hidden(mask: Tensor, mode: int, shape: torch.Size, before: int, after: int) -> Tensor:
    batch, heads, queries, keys = shape
    require(mask.dtype in (torch.bool, torch.uint8), f"atten_mask must be bool or uint8, not {mask.dtype}")
    if mode in (2, 3):
        # The kernel reads tiles of this mask, so any other content gives wrong numbers.
        causal = mask.shape == COMPRESSED_MASK and torch.equal(
            mask.bool(), future(2048, 2048, from_end=False)
        )
        require(causal, f"sparse_mode {mode} needs a 2048 × 2048 atten_mask, true above the diagonal")
        return future(queries, keys, from_end=mode == 3)
    if mode > 3:
        raise NotEmulated(f"sparse_mode {mode}")
    require(mask.shape[-2:] == (queries, keys), "atten_mask must end in queries × keys")
    require(
        mask.shape[:-2] in ((), (1, 1), (batch, 1), (batch, heads)),
        f"atten_mask must be SS, 11SS, B1SS or BNSS, not {tuple(mask.shape)}",
    )
    if mode == 0:
        ahead = torch.arange(keys) - torch.arange(queries)[:, None]
        skipped = (ahead > after) | (ahead < -before)
        require(not bool((skipped & ~mask.bool()).any()), "atten_mask must hide all that the band leaves out")
    return mask.bool()
