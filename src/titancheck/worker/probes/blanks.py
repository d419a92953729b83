"""Fills new parameters with NaN, so that one which nothing initialises shows on every run, not by chance."""

import functools
import math
from typing import Any

import torch

from . import shards


def install() -> None:
    to_empty = torch.nn.Module.to_empty

    @functools.wraps(to_empty)
    def to_nan(module: torch.nn.Module, *, device: Any, recurse: bool = True) -> torch.nn.Module:
        to_empty(module, device=device, recurse=recurse)
        for parameter in module.parameters(recurse):
            if parameter.is_floating_point():
                shards.local(parameter).fill_(math.nan)
        return module

    torch.nn.Module.to_empty = to_nan
