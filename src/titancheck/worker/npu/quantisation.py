"""MXFP8: 8-bit floats that share one power-of-two scale in each block of an axis."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .rules import FLOAT, NotEmulated, dims, floats, operator, require, transposed, unused

# torch-npu numbers the types that torch lacks or once lacked.
FLOAT8_E5M2, FLOAT8_E4M3FN, FLOAT8_E8M0FNU, FLOAT4_E2M1FN_X2 = 291, 292, 293, 296
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
EXPONENT_BIAS = 127
BLOCK = 32


@operator
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = FLOAT4_E2M1FN_X2,
    block_size: int = BLOCK,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    floats(FLOAT, input=input)
    require(1 <= input.dim() <= 7, f"input must have 1 to 7 dimensions, not {input.dim()}")
    require(-input.dim() <= axis < input.dim(), f"input has no axis {axis}")
    require(block_size in range(32, 1025, 32), f"block_size is a multiple of 32 up to 1024, not {block_size}")
    dtype = {FLOAT8_E4M3FN: FLOAT8[0], FLOAT8_E5M2: FLOAT8[1]}.get(dst_type, dst_type)
    if dtype not in FLOAT8:
        raise NotEmulated(f"dst_type {dst_type}")
    scale_alg = scale_alg or 0
    require(
        round_mode == "rint" and scale_alg in (0, 1), "float8 needs round_mode rint, and scale_alg 0 or 1"
    )
    length = input.shape[axis]
    if input.dtype == torch.float32:
        require(block_size == 32 <= length, "float32 needs block_size 32, and an axis at least as long")
    require(max_low_bound >= 0, f"max_low_bound may not be negative, but is {max_low_bound}")
    require(max_low_bound == 0 or scale_alg == 1, "max_low_bound needs scale_alg 1")
    unused(dst_type_max=dst_type_max or None, max_low_bound=max_low_bound or None)

    # Scales are stored in pairs, so the axis is padded to an even number of blocks.
    padded = torch.nn.functional.pad(
        input.detach().float().movedim(axis, -1), (0, -length % (2 * block_size))
    )
    blocks = padded.unflatten(-1, (-1, block_size))
    peak, largest = blocks.abs().amax(-1).double(), torch.finfo(dtype).max
    if scale_alg == 0:  # the OCP rule, which may clip the peak
        exponent = peak.log2().floor() - math.floor(math.log2(largest))
    else:
        exponent = (peak / largest).log2().ceil()
    exponent = exponent.clamp(-EXPONENT_BIAS, EXPONENT_BIAS)
    values = (blocks / exponent.exp2()[..., None]).clamp(-largest, largest).flatten(-2)[..., :length]
    scales = (exponent + EXPONENT_BIAS).to(torch.uint8).unflatten(-1, (-1, 2)).movedim(-2, axis % input.dim())
    return values.movedim(-1, axis).contiguous().to(dtype), scales.contiguous()


@operator
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    scale_dtype: int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    unused(offset=offset, bias=bias, x1_dtype=x1_dtype, x2_dtype=x2_dtype, y_scale=y_scale)
    mx = scale_dtype == pertoken_scale_dtype == FLOAT8_E8M0FNU and x1.dtype in FLOAT8 and x2.dtype in FLOAT8
    if not mx or pertoken_scale is None or x1.dim() != 2 or x2.dim() != 2 or output_dtype not in FLOAT:
        raise NotEmulated("anything but two MXFP8 matrices and a float result")
    if not group_sizes or (len(group_sizes) == 3 and 0 in group_sizes):
        raise NotEmulated("group_sizes that the kernel must infer")
    require(list(group_sizes) == [1, 1, BLOCK], f"MX needs group_sizes [1, 1, 32], not {group_sizes}")
    require(x1.shape[1] == x2.shape[0], f"x1 {tuple(x1.shape)} does not fit x2 {tuple(x2.shape)}")
    dims(3, scale=scale, pertoken_scale=pertoken_scale)
    return (_decoded(x1, pertoken_scale) @ _decoded(x2.T, scale.transpose(0, 1)).T).to(output_dtype)


def _decoded(rows: Tensor, scales: Tensor) -> Tensor:
    expected = (len(rows), math.ceil(rows.shape[1] / (2 * BLOCK)), 2)
    require(
        scales.shape == expected, f"the scales of {tuple(rows.shape)} must be {expected}, not {scales.shape}"
    )
    require(scales.element_size() == 1, f"a scale must be one byte, not {scales.dtype}")
    either_way = 1 in (*rows.shape, *expected)  # strides say nothing about an axis of length 1
    require(
        either_way or transposed(rows) == transposed(scales),
        "a matrix and its scales must both be transposed, or neither",
    )
    factors = (
        (scales.view(torch.uint8).flatten(1).float() - EXPONENT_BIAS).exp2().repeat_interleave(BLOCK, dim=1)
    )
    return rows.float() * factors[:, : rows.shape[1]]
