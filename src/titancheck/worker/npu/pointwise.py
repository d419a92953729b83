"""Normalisation, rotary embedding and activation."""

import torch
from torch import Tensor

from .rules import FLOAT, dims, floats, operator, require, same_type, unused, wide


@operator
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    floats(FLOAT, self=self, gamma=gamma)
    same_type(self=self, gamma=gamma)
    require(2 <= self.dim() <= 8, f"self must have 2 to 8 dimensions, not {self.dim()}")
    require(self.shape[-gamma.dim() :] == gamma.shape, "gamma must have the shape of self's last dimensions")
    x = wide(self)
    rstd = torch.rsqrt(x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x * rstd * wide(gamma)).to(self.dtype), rstd.detach()


@operator
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    unused(rotate=rotate)
    floats(FLOAT, self=self, r1=r1, r2=r2)
    dims(4, self=self, r1=r1, r2=r2)
    require(rotary_mode in ("half", "interleave"), f"rotary_mode is half or interleave, not {rotary_mode!r}")
    size = self.shape[-1]
    require(size < 896 and size % 2 == 0, f"the last dimension must be even and under 896, not {size}")
    require(r1.shape == r2.shape and r1.shape[-1] == size, "r1 and r2 must both end in self's last dimension")
    _check_rotary_layout(tuple(self.shape[:3]), tuple(r1.shape[:3]), rotary_mode)
    x = wide(self)
    if rotary_mode == "half":
        first, second = x.chunk(2, dim=-1)
        turned = torch.cat((-second, first), dim=-1)
    else:
        first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
        turned = torch.stack((-second, first), dim=-1).flatten(-2)
    return (x * wide(r1) + turned * wide(r2)).to(self.dtype)


def _check_rotary_layout(sizes: tuple[int, ...], angles: tuple[int, ...], mode: str) -> None:
    """The operator is not told which axis is which, so any documented reading of the shapes will do."""
    for layout in ("BNS", "BSN", "SBN"):
        size = dict(zip(layout, sizes, strict=True))
        if mode == "half":
            kept, small = ("S", "BS", "BSN"), max(size["B"], size["N"]) < 1000
        else:
            kept, small = ("S",), size["B"] * size["N"] < 1000  # type: ignore[assignment]
        if small and any(angles == tuple(size[a] if a in axes else 1 for a in layout) for axes in kept):
            return
    limit = (
        "batch and heads must each be under 1000, and r1 must vary over S, over B and S, or over all"
        if mode == "half"
        else "batch × heads must be under 1000, and r1 may vary over the sequence only"
    )
    require(False, f"in {mode} mode {limit}; self starts with {sizes} and r1 with {angles}")


@operator
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    floats(FLOAT, self=self)
    require(1 <= self.dim() <= 8, f"self must have 1 to 8 dimensions, not {self.dim()}")
    require(self.shape[dim] % 2 == 0, f"dimension {dim} must be even, not {self.shape[dim]}")
    gate, up = wide(self).chunk(2, dim=dim)
    return (torch.nn.functional.silu(gate) * up).to(self.dtype)
