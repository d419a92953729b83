"""What gloo lacks."""

import functools
import inspect
from typing import Any

import torch.distributed as dist
from torch.distributed.fsdp._fully_shard import _fsdp_collectives


def install() -> None:
    factors = _fsdp_collectives._get_gradient_divide_factors
    signature = inspect.signature(factors)

    @functools.wraps(factors)
    def sum_then_divide(*args: Any, **kwargs: Any) -> Any:
        # gloo has no PREMUL_SUM. The divisor stays the trainer's, so a wrong one still shows.
        call = signature.bind(*args, **kwargs)
        call.arguments["force_sum_reduction_for_comms"] = True
        return factors(**call.arguments)

    _fsdp_collectives._get_gradient_divide_factors = sum_then_divide

    start = dist.init_process_group

    @functools.wraps(start)
    def init_process_group(backend: str | None = None, *args: Any, **kwargs: Any) -> None:
        # With CPU offload a trainer names a backend for its device, and another for the CPU.
        start("gloo" if backend == "cpu:gloo,cpu:gloo" else backend, *args, **kwargs)

    dist.init_process_group = init_process_group
