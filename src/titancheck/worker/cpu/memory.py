"""Memory as a device has it. Pinning changes speed only, so ordinary memory stands in for pinned."""

import ctypes
import functools
from typing import Any

import torch
from torch.distributed.checkpoint import staging

from .evidence import stand_ins

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def install() -> None:
    # As a device's allocator does, keep what a step frees: the next would fault in every page again.
    tune = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    tune(_M_TRIM_THRESHOLD, 256 << 20)
    tune(_M_MMAP_THRESHOLD, 32 << 20)
    torch.Tensor.pin_memory = _pin_memory
    torch.Tensor.is_pinned = _is_pinned
    start_stager = staging.DefaultStager.__init__

    @functools.wraps(start_stager)
    def stager(self: Any, config: Any = None) -> None:
        config = config or staging.StagingOptions()
        if config.use_pinned_memory:
            stand_ins.add("pinned_memory")
        options = {**vars(config), "use_pinned_memory": False, "use_non_blocking_copy": False}
        start_stager(self, staging.StagingOptions(**options))

    staging.DefaultStager.__init__ = stager


def _pin_memory(tensor: torch.Tensor, device: object = None) -> torch.Tensor:
    stand_ins.add("pinned_memory")
    if _is_pinned(tensor):
        return tensor
    # Callers count on a copy the first time and on none later: FSDP would train a stale copy of its weights.
    pinned = tensor.clone()
    pinned.untyped_storage().stands_in_for_pinned = True
    return pinned


def _is_pinned(tensor: torch.Tensor, device: object = None) -> bool:
    return hasattr(tensor.untyped_storage(), "stands_in_for_pinned")
