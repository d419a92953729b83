"""Scaled dot-product attention on DTensors, for which torch has rules only with device kernels.

Under context parallelism torch's own ring algorithm runs, around the CPU kernel.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.experimental._context_parallel import _attention as context_parallel

from .evidence import stand_ins

_SEQUENCE = 2
_sdpa = F.scaled_dot_product_attention
_aten = torch.ops.aten


def install() -> None:
    # As with torch's own operator, Dynamo must not look inside: it cannot trace the ring algorithm.
    F.scaled_dot_product_attention = torch.compiler.allow_in_graph(scaled_dot_product_attention)


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    if not all(isinstance(t, DTensor) and t.placements == query.placements for t in (query, key, value)):
        return _sdpa(query, key, value, *args, **kwargs)
    mesh, placements = query.device_mesh, query.placements
    local = query.to_local(), key.to_local(), value.to_local()
    if placements == (Shard(_SEQUENCE),) and _context_parallel_is_on():
        out = _ring(mesh.get_group(), *local, *args, **kwargs)
    elif all(placement in (Replicate(), Shard(0), Shard(1)) for placement in placements):
        out = _sdpa(*local, *args, **kwargs)  # samples and heads do not see each other
    else:
        return _sdpa(query, key, value, *args, **kwargs)
    return DTensor.from_local(out, mesh, placements, run_check=False)


def _context_parallel_is_on() -> bool:
    return _aten._scaled_dot_product_flash_attention.default in DTensor._op_dispatcher._custom_op_handlers


def _ring(
    group: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if attn_mask is not None or dropout_p:
        raise NotImplementedError("ring attention on the cpu backend takes neither a mask nor dropout")
    stand_ins.add("ring_attention_kernel")
    if enable_gqa:
        key, value = (t.repeat_interleave(query.size(1) // t.size(1), dim=1) for t in (key, value))
    if key.size(1) != query.size(1):
        raise ValueError(
            f"query has {query.size(1)} heads and key has {key.size(1)}, but enable_gqa is false"
        )
    scale = query.size(-1) ** -0.5 if scale is None else scale
    # The kernel wants one head size, which latent attention does not have. Zeros change no result.
    width = max(query.size(-1), value.size(-1))
    padded = (F.pad(t, (0, width - t.size(-1))).contiguous() for t in (query, key, value))
    return _Ring.apply(group, is_causal, scale, *padded)[..., : value.size(-1)]


class _Ring(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: Any, is_causal: bool, scale: float, *inputs: Tensor) -> Tensor:
        kernel = _aten._scaled_dot_product_flash_attention_for_cpu
        out, lse = context_parallel._templated_ring_attention(
            group, _SEQUENCE, kernel, *inputs, is_causal=is_causal, scale=scale
        )
        ctx.save_for_backward(*inputs, out, lse)
        ctx.group, ctx.options = group, {"is_causal": is_causal, "scale": scale, "dropout_p": 0.0}
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kernel = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
        grads = context_parallel._templated_ring_attention_backward(
            ctx.group, _SEQUENCE, kernel, grad.contiguous(), "grad_out", *ctx.saved_tensors, **ctx.options
        )
        return None, None, None, *grads[:3]
