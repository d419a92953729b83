"""Mixture of experts: token counts, and the Triton kernel that orders tokens by expert."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from .evidence import stand_ins
from .imports import around_import

_histc = torch.histc


def install() -> None:
    torch.histc = histc
    around_import("torchtitan.*.kernels", _without_triton)


def histc(input: torch.Tensor, bins: int = 100, min: float = 0, max: float = 0, **out: Any) -> torch.Tensor:
    """As on a device, integers are counted too, and the counts have their type."""
    if input.is_floating_point():
        return _histc(input, bins, min, max, **out)
    return _histc(input.double(), bins, min, max, **out).to(input.dtype)


@contextlib.contextmanager
def _without_triton(kernels: ModuleType) -> Iterator[None]:
    placeholders = {} if "triton" in sys.modules or importlib.util.find_spec("triton") else _placeholders()
    sys.modules.update(placeholders)
    try:
        yield
    finally:
        for name in placeholders:  # left in place, they would make torch believe in Triton
            del sys.modules[name]
    if not hasattr(kernels, "fill_indices_cpu"):
        return

    def fill_indices(*args: Any, **kwargs: Any) -> torch.Tensor:
        stand_ins.add("triton_fill_indices")
        return kernels.fill_indices_cpu(*args, **kwargs)

    vars(kernels)["fill_indices_wrapper"] = fill_indices


def _placeholders() -> dict[str, ModuleType]:
    triton, language = ModuleType("triton"), ModuleType("triton.language")
    vars(language).update(constexpr=object)
    vars(triton).update(language=language, jit=_Kernel)
    return {"triton": triton, "triton.language": language}


class _Kernel:
    def __init__(self, function: Any) -> None:
        self.name = function.__name__

    def __getitem__(self, grid: object) -> None:
        raise NotImplementedError(f"the Triton kernel {self.name} has no stand-in on the cpu backend")
