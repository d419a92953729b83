"""What importing the real torch_npu does to torch, as far as torchtitan-npu relies on it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.attention
import torch.utils._device
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.experimental import register_sharding

from ..cpu import precision, stand_ins
from ..cpu.imports import around_import

FACTORIES = ("full", "empty_like", "zeros_like")


def adapt_torch() -> None:
    precision.promotes = True
    _place_tensors_on_the_host()
    _drop_npu_from_backends()
    _register_matmul_shardings()
    _allow_math_attention()
    around_import("torchtitan_npu.*.swap_optimizer", _with_the_cpu_as_current_device)


def _place_tensors_on_the_host() -> None:
    # `with torch.device(...)` caches the factories by identity: it must see the originals.
    torch.utils._device._device_constructors()
    for name in FACTORIES:
        setattr(torch, name, _on_the_host(getattr(torch, name)))


def _on_the_host(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(factory)
    def create(*args: Any, **kwargs: Any) -> torch.Tensor:
        if kwargs.pop("pin_memory", False):
            stand_ins.add("pinned_memory")
        if isinstance(kwargs.get("device"), str) and kwargs["device"].partition(":")[0] == "npu":
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    return create


def _drop_npu_from_backends() -> None:
    register = dist.Backend.register_backend

    def register_backend(*args: Any, **kwargs: Any) -> None:
        if isinstance(kwargs.get("devices"), list):
            kwargs["devices"] = [device for device in kwargs["devices"] if device != "npu"]
        register(*args, **kwargs)

    dist.Backend.register_backend = staticmethod(register_backend)


def _register_matmul_shardings() -> None:
    """torchtitan-npu wraps these two on import. The CPU splits matmul up before DTensor sees it."""
    whole = Replicate()
    register_sharding(torch.ops.aten.matmul.default)(lambda a, b: [([whole], [whole] * 2)])
    register_sharding(torch.ops.aten.matmul_backward.default)(
        lambda grad, a, b, mask: [([whole] * 2, [whole] * 3 + [None])]
    )


def _allow_math_attention() -> None:
    """torch_npu serves attention whichever kernels are allowed. On the CPU only MATH takes MLA's shapes."""
    choose = torch.nn.attention.sdpa_kernel
    math = torch.nn.attention.SDPBackend.MATH

    @functools.wraps(choose)
    def sdpa_kernel(backends: Any, set_priority: bool = False) -> Any:
        if isinstance(backends, list) and math not in backends:
            backends = [*backends, math]
        return choose(backends, set_priority)

    torch.nn.attention.sdpa_kernel = sdpa_kernel


@contextlib.contextmanager
def _with_the_cpu_as_current_device(module: ModuleType) -> Iterator[None]:
    """The swap optimizer passes `current_device()` as a device, and a bare index means an accelerator."""
    yield
    if hasattr(module, "get_device_info"):
        kind, device = module.get_device_info()
        host = SimpleNamespace(**{**vars(device), "current_device": lambda: torch.device("cpu")})
        vars(module)["get_device_info"] = lambda: (kind, host)
