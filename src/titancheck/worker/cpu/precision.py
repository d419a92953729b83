"""Mixed precision as a device does it."""

import functools
import warnings
from typing import Any

import torch

_HALF = (torch.float16, torch.bfloat16)
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_kernels = torch.library.Library("aten", "IMPL")
# An NPU multiplies matrices of different types, into the type of the first. Other devices refuse them.
promotes = False


def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for name in _PRODUCTS:
            _kernels.impl(name, functools.partial(_product, getattr(torch, name)), "CPU")
            # The forms with `out_dtype`, which only devices have.
            for form in {"dtype", "dtype_out"}.intersection(getattr(torch.ops.aten, name).overloads()):
                _kernels.impl(f"{name}.{form}", functools.partial(_product_into, getattr(torch, name)), "CPU")
        _widen_attention_backward()
        _keep_types_when_joining()
    _allow_autocast_to_float32()


def _product(multiply: Any, *matrices: torch.Tensor, **factors: Any) -> torch.Tensor:
    """Sums in float32 and rounds once. The CPU's own 16-bit kernels can be a hundred times slower."""
    result, types = matrices[-2].dtype, {matrix.dtype for matrix in matrices}
    if types.intersection(_HALF) and (len(types) == 1 or promotes):
        matrices = tuple(matrix.float() for matrix in matrices)
    # With `out` it is another operator, which keeps torch's kernel.
    return multiply(*matrices, **factors, out=matrices[-2].new_empty(0)).to(result)


def _product_into(
    multiply: Any, *given: Any, out: torch.Tensor | None = None, **factors: Any
) -> torch.Tensor:
    *matrices, kind = given
    own = matrices[-2].dtype
    if matrices[-1].dtype != own or kind not in (own, *([torch.float32] if own in _HALF else [])):
        raise RuntimeError("out_dtype must be that of both inputs, or float32 for 16-bit ones")
    wide = torch.promote_types(kind, torch.float32)
    result = multiply(*(matrix.to(wide) for matrix in matrices), **factors).to(kind)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _widen_attention_backward() -> None:
    """Without bfloat16 instructions, its 16-bit kernel is six times slower."""
    operator = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    stock = torch.library.get_kernel(operator, "CPU")

    def backward(keys: Any, *args: Any, **options: Any) -> tuple[torch.Tensor, ...]:
        kind = args[0].dtype

        def wide(one: Any) -> Any:
            return one.float() if kind in _HALF and getattr(one, "dtype", None) == kind else one

        found = stock.call_boxed(keys, *map(wide, args), **{name: wide(one) for name, one in options.items()})
        return tuple(gradient.to(kind) for gradient in found)

    _kernels.impl(operator, backward, "CPU", with_keyset=True)


def _keep_types_when_joining() -> None:
    """Only the CPU's autocast casts these, which would widen 16-bit tensors under autocast to float32."""
    for name in ("cat", "stack", "index_copy"):
        _kernels.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")


def _allow_autocast_to_float32() -> None:
    """Routers score their tokens under it. The CPU would turn it off, and score them in 16 bits."""
    make = torch.autocast.__init__

    @functools.wraps(make)
    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        widens = device_type == "cpu" and dtype == torch.float32
        make(self, device_type, torch.bfloat16 if widens else dtype, *args, **kwargs)
        if widens:
            self.fast_dtype = dtype

    torch.autocast.__init__ = autocast
