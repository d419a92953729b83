"""For a project's own tests, which look for an NPU: there is one, and its tensors lie on the CPU."""

import functools
import re
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

_NPU = re.compile(r"npu(:\d+)?")


def pretend() -> None:
    """Call after the stack is imported. A trainer's launch never needs this: it asks torch for its device."""
    vars(torch.npu).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        synchronize=lambda device=None: None,
        manual_seed=torch.manual_seed,
        manual_seed_all=torch.manual_seed,
    )
    torch.Tensor.npu = lambda self, *args, **kwargs: self.clone()
    torch.nn.Module.npu = lambda self, *args: self
    build = DeviceMesh.__init__

    @functools.wraps(build)
    def mesh(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        build(self, _on_the_host(device_type), *args, **kwargs)

    DeviceMesh.__init__ = mesh
    _Placing().__enter__()


class _Placing(torch.overrides.TorchFunctionMode):
    """It sees torch.device(...) too."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        placed = {name: _on_the_host(value) for name, value in (kwargs or {}).items()}
        if function is torch.device and args and _on_the_host(args[0]) is not args[0]:
            return function("cpu")
        return function(*map(_on_the_host, args), **placed)


def _on_the_host(value: Any) -> Any:
    return "cpu" if isinstance(value, str) and _NPU.fullmatch(value) else value
