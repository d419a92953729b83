"""Keeps in float32 the few parts that cast to 16 bits because a device's kernel takes nothing else.

Their rounding would hide an error of several percent. A cast anywhere else still happens, and still shows.
"""

import contextlib
from collections.abc import Iterable
from typing import Any
from unittest.mock import patch

import torch

_HALF = (torch.float16, torch.bfloat16)


def use_every_bit() -> None:
    """TF32 and HF32 multiply with 10 bits of float32's 23."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    if npu := getattr(torch, "npu", None):
        npu.matmul.allow_hf32 = npu.conv.allow_hf32 = False


def keep_float32(modules: Iterable[torch.nn.Module]) -> None:
    entered: list[contextlib.ExitStack] = []
    to = torch.Tensor.to

    def cast(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        def widened(value: Any) -> Any:
            narrows = isinstance(value, torch.dtype) and value in _HALF and tensor.dtype == torch.float32
            return torch.float32 if narrows else value

        return to(tensor, *map(widened, args), **{name: widened(one) for name, one in kwargs.items()})

    def enter(*_: Any) -> None:
        entered.append(contextlib.ExitStack())
        entered[-1].enter_context(
            patch.multiple(torch.Tensor, to=cast, bfloat16=lambda tensor: cast(tensor, torch.bfloat16))
        )

    for module in modules:
        module.register_forward_pre_hook(enter)
        module.register_forward_hook(lambda *_: entered.pop().close(), always_call=True)
