"""The CPU's fused Adam reads a gradient in the order of its memory, and so mixes up a transposed one."""

import functools
import warnings
from typing import Any

import torch

_kernels = torch.library.Library("aten", "IMPL")


def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for packet in (torch.ops.aten._fused_adam_, torch.ops.aten._fused_adamw_):
            for operator in (getattr(packet, form) for form in packet.overloads()):
                step = functools.partial(_step, torch.library.get_kernel(operator, "CPU"))
                _kernels.impl(operator, step, "CPU", with_keyset=True)


def _step(stock: Any, keys: Any, weights: Any, gradients: Any, *state: Any, **options: Any) -> None:
    laid_alike = [
        gradient
        if gradient.stride() == weight.stride()
        else torch.empty_like(weight, dtype=gradient.dtype).copy_(gradient)
        for weight, gradient in zip(weights, gradients, strict=True)
    ]
    stock.call_boxed(keys, weights, laid_alike, *state, **options)
