"""Presents the CPU as the available device, with what a trainer asks of a device module."""

import functools
import os
import resource
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch._utils


def install() -> None:
    module = _device_module()
    module_of = torch._utils._get_device_module
    torch._utils._get_available_device_type = lambda: "cpu"
    torch._utils._get_device_module = lambda kind: module if kind == "cpu" else module_of(kind)

    torch.cpu.Stream.synchronize = lambda self: None

    stream_of = torch.accelerator.current_stream
    torch.accelerator.current_stream = lambda device=None: (
        torch.cpu.current_stream() if str(device).startswith("cpu") else stream_of(device)
    )

    start_profile = torch.profiler.profile.__init__

    @functools.wraps(start_profile)
    def profile(self: Any, *, activities: Any = None, **options: Any) -> None:
        # torchtitan lists None for the accelerator that it did not find.
        start_profile(self, activities=activities and [a for a in activities if a is not None], **options)

    torch.profiler.profile.__init__ = profile


def _device_module() -> ModuleType:
    """A copy of torch.cpu with more in it: torch itself tells devices apart by what their module lacks."""
    module = ModuleType("torch.cpu")
    vars(module).update(
        {name: value for name, value in vars(torch.cpu).items() if not name.startswith("__")},
        current_device=lambda: 0,
        get_device_name=lambda device=None: "CPU",
        get_device_properties=_properties,
        memory_stats=_memory_stats,
        reset_peak_memory_stats=lambda device=None: None,
        empty_cache=lambda: None,
        set_stream=lambda stream: None,
    )
    return module


def _properties(device: object = None) -> SimpleNamespace:
    return SimpleNamespace(name="CPU", total_memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def _memory_stats(device: object = None) -> dict[str, int]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "active_bytes.all.peak": peak,
        "reserved_bytes.all.peak": peak,
        "num_alloc_retries": 0,
        "num_ooms": 0,
    }
