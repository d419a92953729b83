"""Flex and variable-length attention have no CPU backward: dense attention with the same mask stands in."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex
from torch.nn.attention import varlen

from .evidence import stand_ins


def install() -> None:
    flex.flex_attention = flex_attention
    varlen.varlen_attn = varlen_attn
    compile_ = torch.compile

    @functools.wraps(compile_)
    def compile_unless_stand_in(model: Any = None, **options: Any) -> Any:
        # Trainers compile these even with compilation off, to get the device's kernel.
        if any(model is eager for eager in (flex_attention, varlen_attn, flex.create_block_mask)):
            return model
        return compile_(model, **options)

    torch.compile = compile_unless_stand_in


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    *,
    return_aux: Any = None,
) -> Any:
    stand_ins.add("flex_attention")
    scores = _scores(query, key, scale, enable_gqa)
    # Mods are written for single indices; index tensors that broadcast give every answer at once.
    indices = torch.meshgrid(*(torch.arange(size) for size in scores.shape), indexing="ij")
    if score_mod is not None:
        scores = score_mod(scores, *indices)
    if block_mask is not None:
        scores = scores.masked_fill(~_allowed(block_mask, scores.shape), -torch.inf)
    out, lse = _attend(scores, value)
    if return_aux is not None:
        largest = scores.amax(-1) if return_aux.max_scores else None
        return out, flex.AuxOutput(lse=lse if return_aux.lse else None, max_scores=largest)
    return (out, lse) if return_lse else out


def _allowed(block_mask: Any, shape: torch.Size) -> Tensor:
    """As in the kernel: unlisted blocks are skipped, and full ones are not put to the mask function."""
    if tuple(block_mask.seq_lengths) != tuple(shape[2:]):
        raise ValueError(
            f"block_mask was created for lengths {block_mask.seq_lengths}, not {tuple(shape[2:])}"
        )
    b, h, q, kv = torch.meshgrid(*(torch.arange(size) for size in shape), indexing="ij")
    rows, columns = block_mask.BLOCK_SIZE

    def listed(counts: Tensor, blocks: Tensor) -> Tensor:
        used = blocks.masked_fill(torch.arange(blocks.size(-1)) >= counts[..., None], -1)
        dense = (used[..., None] == torch.arange(-(-shape[3] // columns))).any(-2)
        return dense.expand(*shape[:2], -1, -1)[b, h, q // rows, kv // columns]

    allowed = listed(block_mask.kv_num_blocks, block_mask.kv_indices) & block_mask.mask_mod(b, h, q, kv)
    if block_mask.full_kv_num_blocks is None:
        return allowed
    return allowed | listed(block_mask.full_kv_num_blocks, block_mask.full_kv_indices)


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor,
    max_q: int,
    max_k: int,
    *,
    return_aux: Any = None,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    enable_gqa: bool = False,
    num_splits: int | None = None,  # how the kernel divides its work
) -> Any:
    stand_ins.add("varlen_attention")
    lengths_q, lengths_k = cu_seq_q.diff().tolist(), cu_seq_k.diff().tolist()
    if max(lengths_q) > max_q or max(lengths_k) > max_k:
        raise ValueError(f"a sequence is longer than max_q={max_q} or max_k={max_k}")
    left, right = (torch.inf if side < 0 else side for side in window_size)
    outs, lses = [], []
    for parts in zip(query.split(lengths_q), key.split(lengths_k), value.split(lengths_k), strict=True):
        q, k, v = (part.transpose(0, 1) for part in parts)
        # The last query lines up with the last key.
        ahead = torch.arange(k.size(1)) - torch.arange(k.size(1) - q.size(1), k.size(1))[:, None]
        scores = _scores(q, k, scale, enable_gqa).masked_fill((ahead < -left) | (ahead > right), -torch.inf)
        out, lse = _attend(scores, v)
        outs.append(out.transpose(0, 1))
        lses.append(lse)
    out = torch.cat(outs)
    return (out, torch.cat(lses, dim=1)) if return_aux is not None and return_aux.lse else out


def _scores(query: Tensor, key: Tensor, scale: float | None, enable_gqa: bool) -> Tensor:
    heads, key_heads = query.size(-3), key.size(-3)
    if heads != key_heads and not enable_gqa:
        raise ValueError(f"query has {heads} heads and key has {key_heads}, but enable_gqa is false")
    wide = torch.promote_types(query.dtype, torch.float32)
    key = key.repeat_interleave(heads // key_heads, dim=-3)
    with torch.autocast("cpu", enabled=False):
        return query.to(wide) @ key.to(wide).mT * (query.size(-1) ** -0.5 if scale is None else scale)


def _attend(scores: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp. A query that may see nothing gets zeros."""
    blind = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(blind, 0)
    values = value.repeat_interleave(scores.size(-3) // value.size(-3), dim=-3).to(scores.dtype)
    with torch.autocast("cpu", enabled=False):
        out = (scores.softmax(-1) @ values).masked_fill(blind, 0)
    return out.to(value.dtype), scores.logsumexp(-1).masked_fill(blind.squeeze(-1), -torch.inf)
