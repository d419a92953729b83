"""The module that answers `import torch_npu`."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from . import quantisation
from .operators import OPERATORS
from .rules import NotEmulated, not_emulated

DEVICE_NAME = "Ascend950 (emulated)"  # torchtitan-npu allows MXFP8 on this generation only


class _StandIn(ModuleType):
    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None)  # other libraries look for torch_npu with find_spec
        vars(self).update(members)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        message = not_emulated(f"{self.__name__}.{name}".removeprefix("torch_npu."))
        if not name.lstrip("_").startswith("npu_"):
            raise AttributeError(message)

        # An operator exists, and fails when called: behind hasattr, it would be bypassed in silence.
        def missing(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotEmulated(message)

        return missing


def register() -> None:
    device = _StandIn(
        "torch_npu.npu",
        is_available=lambda: False,
        device_count=lambda: 0,
        get_device_name=lambda device=None: DEVICE_NAME,
        empty_cache=lambda: None,
        set_per_process_memory_fraction=lambda fraction, device=None: None,
        # Switches for HF32, which rounds inside float32 kernels. The CPU keeps all digits.
        **{name: SimpleNamespace(allow_hf32=False) for name in ("matmul", "conv", "aclnn")},
    )
    # torchtitan-npu passes options only to be given a process group of its own.
    hccl = SimpleNamespace(Options=torch.distributed.ProcessGroupGloo._Options)
    bindings = _StandIn("torch_npu._C", _distributed_c10d=SimpleNamespace(ProcessGroupHCCL=hccl))
    sys.modules["torch_npu"] = _StandIn(
        "torch_npu",
        EMULATED=True,
        npu=device,
        _C=bindings,
        float8_e8m0fnu=quantisation.FLOAT8_E8M0FNU,
        **OPERATORS,
    )
    torch.npu = device
