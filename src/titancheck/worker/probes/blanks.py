"""Fills new tensors with NaN, so that one which nothing initialises shows on every run, not by chance."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch

from . import shards

_NO_NUMBER = -1_234_567_891  # in a buffer of integers


def install() -> None:
    to_empty = torch.nn.Module.to_empty

    @functools.wraps(to_empty)
    def to_nan(module: torch.nn.Module, *, device: Any, recurse: bool = True) -> torch.nn.Module:
        to_empty(module, device=device, recurse=recurse)
        for tensor in map(shards.local, (*module.parameters(recurse), *module.buffers(recurse))):
            tensor.fill_(_blank(tensor))
        return module

    torch.nn.Module.to_empty = to_nan


def blank_buffers(parts: Iterable[torch.nn.Module]) -> tuple[str, ...]:
    found = ((name, shards.local(one)) for part in parts for name, one in part.named_buffers())
    return tuple(
        shards.plain_name(name)
        for name, one in found
        if not one.is_meta and bool((one == _NO_NUMBER if _blank(one) == _NO_NUMBER else one != one).any())
    )


def _blank(tensor: torch.Tensor) -> float:
    if tensor.is_floating_point() or tensor.is_complex():
        return math.nan
    return _NO_NUMBER if tensor.dtype in (torch.int32, torch.int64) else 1
