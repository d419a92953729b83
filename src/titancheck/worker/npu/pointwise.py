"""Normalisation, rotary embedding and activation."""

import torch
from torch import Tensor

from .rules import FLOAT, floats, operator, require, unused, wide


@operator
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    floats(FLOAT, self=self, gamma=gamma)
    require(gamma.dtype in (self.dtype, torch.float32), f"gamma must be float32 or self's {self.dtype}")
    require(epsilon is not None, "epsilon must be a number, not None; leave it out for 1e-6")
    require(1 <= self.dim() <= 8, f"self must have 1 to 8 dimensions, not {self.dim()}")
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
    require(self.dim() in (3, 4), f"self must have 3 or 4 dimensions, not {self.dim()}")
    require(r1.dim() == self.dim(), f"r1 and r2 must have {self.dim()} dimensions, as self has")
    require(rotary_mode in ("half", "interleave"), f"rotary_mode is half or interleave, not {rotary_mode!r}")
    size = self.shape[-1]
    require(size < 896 and size % 2 == 0, f"the last dimension must be even and under 896, not {size}")
    require(r1.shape == r2.shape and r1.shape[-1] == size, "r1 and r2 must both end in self's last dimension")
    learned = torch.is_grad_enabled() and (r1.requires_grad or r2.requires_grad)
    _check_rotary_layout(tuple(self.shape[:-1]), tuple(r1.shape[:-1]), rotary_mode, learned)
    r1, r2 = r1.to(self.dtype), r2.to(self.dtype)  # torch-npu rounds them before the kernel sees them
    x = wide(self)
    if rotary_mode == "half":
        first, second = x.chunk(2, dim=-1)
        turned = torch.cat((-second, first), dim=-1)
    else:
        first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
        turned = torch.stack((-second, first), dim=-1).flatten(-2)
    return (x * wide(r1) + turned * wide(r2)).to(self.dtype)


def _check_rotary_layout(sizes: tuple[int, ...], angles: tuple[int, ...], mode: str, learned: bool) -> None:
    """The operator is not told which axis is which, so any documented reading of the shapes will do."""
    # Three dimensions are TND: all the tokens in one sequence.
    for layout in ("BNS", "BSN", "SBN") if len(sizes) == 3 else ("SN",):
        size = {"B": 1, **dict(zip(layout, sizes, strict=True))}
        if mode == "half":
            kept, small = ("S", "BS", "BSN"), max(size["B"], size["N"]) < 1000
            small = small and (not learned or size["B"] * size["N"] <= 1024)
        else:
            kept, small = ("S",), size["B"] * size["N"] < 1000  # type: ignore[assignment]
        if small and any(angles == tuple(size[a] if a in axes else 1 for a in layout) for axes in kept):
            return
    limit = (
        "batch and heads must each be under 1000 (their product at most 1024, if r1 or r2 needs a gradient), "
        "and r1 must vary over S, over B and S, or over all"
        if mode == "half"
        else "batch × heads must be under 1000, and r1 may vary over the sequence only"
    )
    require(False, f"in {mode} mode {limit}; self starts with {sizes} and r1 with {angles}")


@operator
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    floats(FLOAT, self=self)
    require(1 <= self.dim() <= 8, f"self must have 1 to 8 dimensions, not {self.dim()}")
    require(self.numel() > 0, f"self may not be empty, but has shape {tuple(self.shape)}")
    require(-self.dim() <= dim < self.dim(), f"self has no dimension {dim}")
    require(self.shape[dim] % 2 == 0, f"dimension {dim} must be even, not {self.shape[dim]}")
    gate, up = wide(self).chunk(2, dim=dim)
    return (torch.nn.functional.silu(gate) * up).to(self.dtype)
