"""DeepSeek sparse attention: the indexer that picks keys, attention over them, and the indexer's loss.

Letters: b batch, s query, t key, n head, d feature. Keys have one head, as in absorbed MLA.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .attention import future, softmax_with_statistics
from .rules import HALF, INT64_MAX, NotEmulated, dims, floats, operator, require, same_type, unused, wide

LARGE_SPARSE_COUNTS = range(3072, 8193, 1024)
BLOCK_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
MAX_HEADS = 128
MAX_INDEX_HEADS = 64


@operator
def npu_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = INT64_MAX,
    next_tokens: int = INT64_MAX,
    return_value: bool = False,
) -> tuple[Tensor, Tensor]:
    require(pre_tokens == next_tokens == INT64_MAX, "pre_tokens and next_tokens must keep their defaults")
    unused(block_table=block_table)
    _check_pair(query, key, layout_query, layout_key, MAX_INDEX_HEADS)
    _check_lengths(query, actual_seq_lengths_query)
    _check_lengths(key, actual_seq_lengths_key)
    allowed = 1 <= sparse_count <= 2048 or sparse_count in LARGE_SPARSE_COUNTS
    require(allowed, f"sparse_count is 1 to 2048, or a multiple of 1024 up to 8192, not {sparse_count}")
    with torch.no_grad():
        scores = _index_scores(query, key, weights).masked_fill(_masked(query, key, sparse_mode), -torch.inf)
        values, indices = scores.topk(min(sparse_count, key.shape[1]), dim=-1)
        padding = (0, sparse_count - indices.shape[-1])
        indices = torch.nn.functional.pad(indices.masked_fill(values.isneginf(), -1), padding, value=-1)
        values = torch.nn.functional.pad(values, padding, value=-torch.inf)
    return indices[:, :, None].int(), values[:, :, None].to(query.dtype) if return_value else query.new_empty(
        0
    )


@operator
def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = INT64_MAX,
    next_tokens: int = INT64_MAX,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    require(pre_tokens == next_tokens == INT64_MAX, "pre_tokens and next_tokens must keep their defaults")
    require(sparse_block_size in BLOCK_SIZES, "sparse_block_size must be a power of two up to 128")
    unused(block_table=block_table, sinks=sinks, sparse_block_size=sparse_block_size != 1)
    if value is None or attention_mode != 2:
        raise NotEmulated("no value, or an attention_mode other than 2")
    _check_pair(query, key, layout_query, layout_kv, MAX_HEADS)
    _check_lengths(query, actual_seq_lengths_query)
    _check_lengths(key, actual_seq_lengths_kv)
    same_type(key=key, value=value)
    require(value.shape == key.shape, f"value {tuple(value.shape)} must be shaped as key {tuple(key.shape)}")
    # In this mode both stand for one tensor, so a kernel is free to read the key in the value's place.
    shared = torch.allclose(value, key, rtol=0, atol=0, equal_nan=True)
    require(shared, "with attention_mode 2, value must hold the same numbers as key")
    hidden = _unselected(sparse_indices, query, key, sparse_mode)
    scores = _attention_scores(query, key, query_rope, key_rope, scale_value)
    probabilities, peak, total = softmax_with_statistics(scores.masked_fill(hidden[:, :, None], -torch.inf))
    out = torch.einsum("bsnt,btd->bsnd", probabilities, wide(value)[:, :, 0]).to(query.dtype)
    if return_softmax_lse:
        return out, peak[:, None], total[:, None]
    return out, peak.new_empty(0), total.new_empty(0)


@operator
def npu_sparse_lightning_indexer_grad_kl_loss(
    query: Tensor,
    key: Tensor,
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    sparse_indices: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    scale_value: float,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_klen: Sequence[int] | None = None,
    layout: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = INT64_MAX,
    next_tokens: int = INT64_MAX,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The sum over queries of KL(attention, averaged over heads ‖ softmax of the indexer), with gradients."""
    unused(actual_seq_qlen=actual_seq_qlen, actual_seq_klen=actual_seq_klen, sinks=sinks)
    _check_pair(query, key, layout, layout, MAX_HEADS)
    _check_pair(query_index, key_index, layout, layout, MAX_INDEX_HEADS)
    same_type(query=query, query_index=query_index)
    floats((torch.float32,), softmax_max=softmax_max, softmax_sum=softmax_sum)
    require(sparse_mode == 3, f"sparse_mode must be 3, not {sparse_mode}")
    require(query.shape[1] <= key.shape[1], "there may not be more queries than keys")
    unused(pre_tokens=pre_tokens < key.shape[1], next_tokens=next_tokens < 0)
    expected = (len(query), 1, *query.shape[1:3])
    require(softmax_max.shape == softmax_sum.shape == expected, f"softmax_max and _sum must be {expected}")
    hidden = _unselected(sparse_indices, query, key, sparse_mode)
    with torch.no_grad():
        # From the statistics passed in, as the kernel does, so that wrong ones give a wrong loss.
        scores = _attention_scores(query, key, query_rope, key_rope, scale_value)
        attention = (scores - softmax_max[:, 0, :, :, None]).exp() / softmax_sum[:, 0, :, :, None]
        target = torch.nn.functional.normalize(attention.sum(2).masked_fill(hidden, 0), p=1, dim=-1)
    inputs = [tensor.detach().requires_grad_() for tensor in (query_index, key_index, weights)]
    # This runs inside a backward pass, where activation checkpointing must not see what is saved here.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda t: t):
        guess = _index_scores(*inputs).masked_fill(hidden, -torch.inf).log_softmax(-1).masked_fill(hidden, 0)
        loss = (torch.xlogy(target, target) - target * guess).sum()
        d_query, d_key, d_weights = torch.autograd.grad(loss, inputs)
    return d_query, d_key, d_weights, loss.detach().reshape(1)


def _check_pair(query: Tensor, key: Tensor, layout_query: str, layout_key: str, max_heads: int) -> None:
    require(layout_query in ("BSND", "TND"), f"the query's layout is BSND or TND, not {layout_query!r}")
    require(layout_key in (layout_query, "PA_BSND"), f"the key's layout must be {layout_query} or PA_BSND")
    if layout_key != "BSND":
        raise NotEmulated(f"layout {layout_key}")
    floats(HALF, query=query, key=key)
    same_type(query=query, key=key)
    dims(4, query=query, key=key)
    require(query.numel() > 0 and key.numel() > 0, "query and key may not be empty")
    require(query.shape[::3] == key.shape[::3], "query and key must agree in batch and head size")
    require(key.shape[2] == 1, f"a key must have one head, not {key.shape[2]}")
    require(query.shape[2] <= max_heads, f"a query may have at most {max_heads} heads, not {query.shape[2]}")


def _check_lengths(tensor: Tensor, lengths: Tensor | None) -> None:
    if lengths is None:
        return
    require(lengths.dtype == torch.int32, f"sequence lengths must be int32, not {lengths.dtype}")
    require(lengths.shape == (len(tensor),), "there must be one sequence length for each sample")
    inside = bool(((lengths >= 0) & (lengths <= tensor.shape[1])).all())
    require(inside, f"sequence lengths must be from 0 to {tensor.shape[1]}")
    if bool((lengths < tensor.shape[1]).any()):
        raise NotEmulated("padded sequences")


def _masked(query: Tensor, key: Tensor, sparse_mode: int) -> Tensor:
    require(sparse_mode in (0, 3), f"sparse_mode is 0 or 3, not {sparse_mode}")
    return future(query.shape[1], key.shape[1], from_end=True) & (sparse_mode == 3)


def _unselected(indices: Tensor, query: Tensor, key: Tensor, sparse_mode: int) -> Tensor:
    """[b, s, t]: true for the keys that a query did not pick, or may not see."""
    require(indices.dtype == torch.int32, f"sparse_indices must be int32, not {indices.dtype}")
    start = (*query.shape[:2], 1)
    require(indices.shape[:-1] == start and indices.numel() > 0, f"sparse_indices must start with {start}")
    keys, picked = key.shape[1], indices[:, :, 0].long()
    empty = picked < 0
    require(
        not bool((empty[..., :-1] & ~empty[..., 1:]).any()), "valid sparse_indices must come first in a row"
    )
    require(int(picked.max()) < keys, f"sparse_indices must be under {keys}")
    hidden = torch.ones(*picked.shape[:2], keys + 1, dtype=torch.bool)
    hidden.scatter_(-1, picked.masked_fill(empty, keys), False)
    return hidden[..., :keys] | _masked(query, key, sparse_mode)


def _products(query: Tensor, key: Tensor) -> Tensor:
    return torch.einsum("bsnd,btd->bsnt", wide(query), wide(key)[:, :, 0])


def _index_scores(query: Tensor, key: Tensor, weights: Tensor) -> Tensor:
    require(
        weights.dtype in (query.dtype, torch.float32), f"weights must be float32 or query's {query.dtype}"
    )
    require(weights.shape == query.shape[:3], f"weights must be {tuple(query.shape[:3])}")
    return (_products(query, key).relu() * wide(weights)[..., None]).sum(2)


def _attention_scores(
    query: Tensor, key: Tensor, query_rope: Tensor | None, key_rope: Tensor | None, scale: float
) -> Tensor:
    require((query_rope is None) == (key_rope is None), "query_rope and key_rope go together")
    scores = _products(query, key)
    if query_rope is not None and key_rope is not None:
        same_type(query=query, query_rope=query_rope, key_rope=key_rope)
        size = query_rope.shape[-1]
        fits = query_rope.shape[:-1] == query.shape[:3] and key_rope.shape == (*key.shape[:3], size)
        require(fits, "query_rope and key_rope must be shaped as query and key, but for one last size")
        scores = scores + _products(query_rope, key_rope)
    return scores * scale
