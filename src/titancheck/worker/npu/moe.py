"""Token routing and the experts' grouped matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .rules import (
    FLOAT,
    HALF,
    NotEmulated,
    dims,
    floats,
    operator,
    require,
    same_type,
    transposed,
    unused,
    wide,
)

MAX_TOP_K = 512
MAX_INDEX = 2**24 - 1
MAX_INNER_AXIS = 65536
MAX_GROUPS = 1024
MAX_REROUTED_WIDTH = 16384


@operator
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    if tokens.dtype == torch.int8:  # Ascend 950 alone takes them, with limits of its own
        raise NotEmulated("int8 tokens")
    floats(FLOAT, tokens=tokens)
    dims(2, tokens=tokens)
    require(not padded_mode, "padded_mode must be False")
    require(indices.dim() in (1, 2), f"indices must have 1 or 2 dimensions, not {indices.dim()}")
    require(
        indices.dtype in (torch.int32, torch.int64), f"indices must be int32 or int64, not {indices.dtype}"
    )
    require(len(indices) == len(tokens), f"{len(tokens)} tokens have {len(indices)} rows of indices")
    top_k = indices.shape[1] if indices.dim() == 2 else 1
    require(top_k <= MAX_TOP_K, f"top-k must be at most {MAX_TOP_K}, not {top_k}")
    in_range = indices.numel() < MAX_INDEX and bool(((indices >= 0) & (indices < MAX_INDEX)).all())
    require(in_range, f"indices must be from 0 to {MAX_INDEX - 1}, and fewer than {MAX_INDEX}")
    require(
        (num_out_tokens or 0) >= -indices.numel(), f"num_out_tokens drops more than {indices.numel()} rows"
    )
    order = indices.flatten().argsort(stable=True)
    # The second result says where each copy went: it is the inverse of the order.
    return tokens[order[: num_out_tokens or None] // top_k], order.argsort().int()


@operator
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    require(not padded_mode and restore_shape is None, "padded_mode must be False, and restore_shape None")
    floats(FLOAT, probs=probs)
    dims(2, probs=probs)
    rows = _restore(permuted_tokens, sorted_indices)
    if probs is None:
        return rows
    require(probs.shape[1] <= MAX_TOP_K, f"top-k must be at most {MAX_TOP_K}, not {probs.shape[1]}")
    require(probs.numel() == len(rows), f"{len(rows)} rows have {probs.numel()} probs")
    return (wide(rows).unflatten(0, probs.shape) * wide(probs)[..., None]).sum(1).to(rows.dtype)


def _restore(permuted_tokens: Tensor, sorted_indices: Tensor) -> Tensor:
    floats(FLOAT, permuted_tokens=permuted_tokens)
    dims(2, permuted_tokens=permuted_tokens)
    dims(1, sorted_indices=sorted_indices)
    require(sorted_indices.dtype == torch.int32, f"sorted_indices must be int32, not {sorted_indices.dtype}")
    each_once = torch.arange(len(permuted_tokens), dtype=torch.int32)
    require(torch.equal(sorted_indices.sort().values, each_once), "sorted_indices must name each row once")
    return permuted_tokens[sorted_indices.long()]


@operator
def _npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, Tensor, Tensor, None]:
    unused(probs=probs, routing_map=routing_map, drop_and_pad=drop_and_pad)
    if bool((sorted_indices == -1).any()):
        raise NotEmulated("empty slots")
    rows = _restore(permuted_tokens, sorted_indices)
    top_k = _top_k(rows, restore_shape)
    restored = wide(rows).unflatten(0, (-1, top_k)).sum(1).to(rows.dtype)
    return restored, sorted_indices, sorted_indices, None


@operator
def npu_moe_token_unpermute_with_routing_map_grad(
    unpermuted_tokens_grad: Tensor,
    out_index: Tensor,
    permuted_token_id: Tensor,
    routing_map: Tensor | None,
    permuted_tokens: Tensor | None,
    probs: Tensor | None,
    drop_and_pad: bool,
    restore_shape: Sequence[int],
) -> tuple[Tensor, None]:
    unused(probs=probs, routing_map=routing_map, drop_and_pad=drop_and_pad)
    floats(FLOAT, unpermuted_tokens_grad=unpermuted_tokens_grad)
    dims(2, unpermuted_tokens_grad=unpermuted_tokens_grad)
    dims(1, out_index=out_index, permuted_token_id=permuted_token_id)
    require(
        out_index.dtype == permuted_token_id.dtype == torch.int32,
        "out_index and permuted_token_id must be int32",
    )
    rows = unpermuted_tokens_grad.new_empty(len(out_index), unpermuted_tokens_grad.shape[1])
    return unpermuted_tokens_grad[out_index.argsort() // _top_k(rows, restore_shape)], None


def _top_k(rows: Tensor, restore_shape: Sequence[int]) -> int:
    fits = len(restore_shape) == 2 and restore_shape[0] > 0 and restore_shape[1] == rows.shape[1]
    require(fits and len(rows) % restore_shape[0] == 0, f"{tuple(rows.shape)} cannot restore {restore_shape}")
    top_k = len(rows) // restore_shape[0]
    require(top_k <= MAX_TOP_K, f"top-k must be at most {MAX_TOP_K}, not {top_k}")
    return top_k


@operator
def npu_moe_re_routing(
    tokens: Tensor,
    expert_token_num_per_rank: Tensor,
    *,
    per_token_scales: Tensor | None = None,
    expert_token_num_type: int = 1,
    idx_type: int = 0,
    tokens_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Tokens that arrived rank by rank, sorted by expert."""
    unused(tokens_dtype=tokens_dtype)
    counts, scales = expert_token_num_per_rank, per_token_scales
    if tokens.dtype != torch.int8:
        floats(HALF, tokens=tokens)
    floats((torch.float32,), per_token_scales=scales)
    dims(2, tokens=tokens, expert_token_num_per_rank=counts)
    require((expert_token_num_type, idx_type) == (1, 0), "expert_token_num_type must be 1, and idx_type 0")
    width = tokens.shape[1]
    require(
        0 < width < MAX_REROUTED_WIDTH, f"a token's size must be 1 to {MAX_REROUTED_WIDTH - 1}, not {width}"
    )
    require(scales is None or scales.shape[:1] == tokens.shape[:1], "each token must have one scale")
    require(counts.dtype in (torch.int32, torch.int64), f"counts must be int32 or int64, not {counts.dtype}")
    require(bool((counts >= 0).all()), "a count is negative")
    require(int(counts.sum()) == len(tokens), f"the counts add up to {int(counts.sum())}, not {len(tokens)}")
    experts = torch.arange(counts.shape[1]).repeat(len(counts)).repeat_interleave(counts.flatten())
    order = experts.argsort(stable=True)
    moved = torch.full((len(tokens),), torch.nan, dtype=torch.float32) if scales is None else scales[order]
    # torch-npu gives this operator no gradient, so its caller must write one.
    return tokens[order].detach(), moved.detach(), order.int(), counts.sum(0, dtype=counts.dtype)


@operator
def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    offset: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    group_list: Tensor | None = None,
    activation_input: Sequence[Tensor] | None = None,
    activation_quant_scale: Sequence[Tensor] | None = None,
    activation_quant_offset: Sequence[Tensor] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: torch.dtype | int | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> list[Tensor]:
    reserved = (offset, activation_input, activation_quant_scale, activation_quant_offset)
    require(all(value is None for value in reserved), "offset and the activation_* arguments must be None")
    unused(bias=bias, scale=scale, per_token_scale=per_token_scale, act_type=act_type or None)
    unused(antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
    unused(x_dtype=x_dtype, weight_dtype=weight_dtype)
    unused(scale_dtype=scale_dtype, per_token_scale_dtype=per_token_scale_dtype)
    require(split_item in (None, 0, 1, 2, 3), f"split_item must be from 0 to 3, not {split_item}")
    if len(x) != 1 or len(weight) != 1 or split_item not in (2, 3) or not isinstance(group_list, Tensor):
        raise NotEmulated("anything but one x, one weight, one output and a tensor for group_list")
    require(group_type in (0, 2), f"one x and one weight need group_type 0 or 2, not {group_type}")
    left, right = x[0], weight[0]
    floats(FLOAT, x=left, weight=right)
    same_type(x=left, weight=right)
    unused(output_dtype=output_dtype not in (None, left.dtype))
    dims(2, x=left)
    dims(3 if group_type == 0 else 2, weight=right)
    require(
        left.shape[1] == right.shape[-2], f"x {tuple(left.shape)} does not fit weight {tuple(right.shape)}"
    )
    for matrix in (left, right):
        inner = matrix.shape[-1] if matrix.stride(-1) == 1 else matrix.shape[-2]
        require(inner < MAX_INNER_AXIS, f"the axis innermost in memory must be under {MAX_INNER_AXIS}")
    sizes = _group_sizes(group_list, group_list_type or 0, left.shape[0 if group_type == 0 else 1])
    if group_type == 2:
        require(left.T.is_contiguous(), "with group_type 2, x must be the transpose of a contiguous matrix")
        require(not transposed(right), "with group_type 2, weight may not be transposed")
        pairs = zip(wide(left).split(sizes, dim=1), wide(right).split(sizes), strict=True)
        return [torch.stack([a @ b for a, b in pairs][:-1]).to(left.dtype)]
    require(len(right) == len(group_list), f"{len(right)} weights have {len(group_list)} groups")
    require(not transposed(left), "with group_type 0, x may not be transposed")
    *groups, rest = wide(left).split(sizes)
    products = [a @ b for a, b in zip(groups, wide(right), strict=True)]
    # The kernel never writes the rows past the last group. NaN shows up code that reads them.
    return [torch.cat([*products, rest.new_full((len(rest), right.shape[-1]), torch.nan)]).to(left.dtype)]


def _group_sizes(group_list: Tensor, kind: int, length: int) -> list[int]:
    """Each group's size, then that of what is left over."""
    dims(1, group_list=group_list)
    require(group_list.dtype == torch.int64, f"group_list must be int64, not {group_list.dtype}")
    require(1 <= len(group_list) <= MAX_GROUPS, f"there must be 1 to {MAX_GROUPS} groups")
    require(kind in (0, 1), f"group_list_type is 0 or 1, not {kind}")
    sizes = (group_list if kind == 1 else group_list.diff(prepend=group_list.new_zeros(1))).tolist()
    require(min(sizes) >= 0, f"a group has a negative size: {sizes}")
    require(sum(sizes) <= length, f"the groups cover {sum(sizes)} of an axis of {length}")
    return [*sizes, length - sum(sizes)]
