"""Random fills of sharded tensors.

DTensor tracks no generator on a CPU, so every shard of a weight would draw the same numbers, and a mix-up of
shards would go unseen. Here each rank draws the whole tensor and keeps its part.
"""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, distribute_tensor


def install() -> None:
    for fill in (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default):
        DTensor._op_dispatcher._custom_op_handlers[fill] = _fill


def _fill(fill: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DTensor:
    target, *rest = args
    local = target._local_tensor
    if not local.is_meta:
        whole = fill(torch.empty(target.shape, dtype=local.dtype, device=local.device), *rest, **kwargs)
        part = distribute_tensor(whole, target.device_mesh, target.placements, src_data_rank=None)
        local.detach().copy_(part._local_tensor)
    return target
