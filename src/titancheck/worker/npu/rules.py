"""What all emulated operators share: their table, the two ways to turn a call down, and type rules."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from . import ANY_FLOAT, calls

F = TypeVar("F", bound=Callable[..., Any])

HALF = (torch.float16, torch.bfloat16)
FLOAT = (*HALF, torch.float32)
INT64_MAX = 2**63 - 1

OPERATORS: dict[str, Callable[..., Any]] = {}


class Refused(RuntimeError):
    """The call breaks a limit that torch-npu documents."""


class NotEmulated(NotImplementedError):
    """An NPU may well run the call, but there is no emulation of it."""


def operator(function: F) -> F:
    """Make `function` an operator of the stand-in: counted, and named in its errors."""
    name = function.__name__

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except Refused as error:
            error.args = (f"torch_npu.{name}: an NPU would refuse this call: {error}",)
            raise
        except NotEmulated as error:
            error.args = (not_emulated(f"{name} with {error}"),)
            raise
        calls[name] += 1
        return result

    OPERATORS[name] = counted
    return cast(F, counted)


def not_emulated(what: str) -> str:
    return f"torch_npu.{what} is not emulated on the cpu backend. Run this on an NPU (--backend npu)."


def require(holds: bool, limit: str) -> None:
    if not holds:
        raise Refused(limit)


def unused(**arguments: Any) -> None:
    """Arguments that the emulation would otherwise ignore in silence: each must be None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotEmulated(name)


def floats(allowed: tuple[torch.dtype, ...], **tensors: torch.Tensor | None) -> None:
    if os.environ.get(ANY_FLOAT) == "1":
        allowed = (*FLOAT, torch.float64)
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in allowed:
            names = " or ".join(str(dtype).removeprefix("torch.") for dtype in allowed)
            hint = f" (train in bfloat16, or set {ANY_FLOAT}=1)" if tensor.dtype == torch.float32 else ""
            raise Refused(f"{name} must be {names}, not {tensor.dtype}{hint}")


def same_type(**tensors: torch.Tensor) -> None:
    found = {name: tensor.dtype for name, tensor in tensors.items()}
    require(len(set(found.values())) == 1, f"these must have one type: {found}")


def dims(count: int, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dim() != count:
            raise Refused(f"{name} must have {count} dimensions, not shape {tuple(tensor.shape)}")


def transposed(tensor: torch.Tensor) -> bool:
    """Its first two axes are swapped in memory. Kernels read that from the strides, and make no copy."""
    return not tensor.is_contiguous() and tensor.transpose(0, 1).is_contiguous()


def wide(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels accumulate in float32 and round once, at the end."""
    return tensor.float() if tensor.dtype in HALF else tensor
