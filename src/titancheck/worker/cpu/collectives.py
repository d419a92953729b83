"""What gloo lacks."""

import functools
import inspect
from typing import Any

import torch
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
    # gloo copies the result under autograd, which refuses that. A device's collective is outside autograd.
    dist.all_gather_into_tensor = torch.no_grad()(dist.all_gather_into_tensor)
    _allow_uneven_all_to_all()
    _allow_uneven_all_gather()


def _allow_uneven_all_gather() -> None:
    """A device gathers tensors of several shapes, as Muon needs, by a broadcast from each rank."""
    gather = dist.all_gather

    @functools.wraps(gather)
    def all_gather(
        tensor_list: list[torch.Tensor], tensor: torch.Tensor, group: Any = None, async_op: bool = False
    ) -> Any:
        is_even = len({one.shape for one in tensor_list}) < 2
        if async_op or is_even or tensor_list[dist.get_rank(group)].shape != tensor.shape:
            return gather(tensor_list, tensor, group, async_op)
        with torch.no_grad():
            for rank, one in enumerate(tensor_list):
                sent = tensor.contiguous() if rank == dist.get_rank(group) else one.new_empty(one.shape)
                dist.broadcast(sent, group=group, group_src=rank)
                one.copy_(sent)
        return None

    dist.all_gather = all_gather


def _allow_uneven_all_to_all() -> None:
    """Devices exchange lists of tensors of any shapes, as experts and Muon need; gloo only flat buffers."""
    exchange = dist.all_to_all

    @functools.wraps(exchange)
    def all_to_all(
        output_tensor_list: list[torch.Tensor],
        input_tensor_list: list[torch.Tensor],
        group: Any = None,
        async_op: bool = False,
    ) -> Any:
        if async_op:
            return exchange(output_tensor_list, input_tensor_list, group, async_op)
        wanted, given = ([t.numel() for t in side] for side in (output_tensor_list, input_tensor_list))
        with torch.no_grad():
            received = output_tensor_list[0].new_empty(sum(wanted))
            sent = torch.cat([tensor.flatten() for tensor in input_tensor_list])
            dist.all_to_all_single(received, sent, wanted, given, group)
            for tensor, part in zip(output_tensor_list, received.split(wanted), strict=True):
                tensor.copy_(part.view(tensor.shape))
        return None

    dist.all_to_all = all_to_all
