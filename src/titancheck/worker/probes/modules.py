"""A few sums over each block's output and over its gradient, to say where a difference starts.

Divided by the count, they are the same however batch, sequence and vocabulary are split or repeated.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import shards

_DEPTH = 3  # "layers.0.attention": below that, tensor parallelism leaves partial sums
_STRIDE = 8  # of the last dimension, which every shard of it is a multiple of in practice
Modules = Mapping[str, torch.nn.Module]


class Activity:
    def __init__(self, named: Modules, is_replaying: Callable[[], bool]) -> None:
        self._is_replaying = is_replaying
        self._sums: dict[str, dict[str, list[float]]] = {}
        for name, module in named.items():
            if name and name.count(".") < _DEPTH:
                module.register_forward_hook(functools.partial(self._saw_output, name))

    def take(self) -> dict[str, dict[str, list[float]]]:
        """The sums since the last call, in the order in which modules finished."""
        sums, self._sums = self._sums, {}
        return sums

    def _saw_output(self, name: str, _module: Any, _inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) and output else output
        if torch.is_tensor(output) and output.requires_grad and not self._is_replaying():
            self._sums.setdefault(name, {})
            # Counted only when the gradient arrives, which leaves out recomputation and shape inference.
            output.register_hook(functools.partial(self._saw_gradient, name, _sums(output)))

    def _saw_gradient(self, name: str, output: list[float], gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            for kind, sums in (("output", output), ("gradient", _sums(gradient))):
                totals = self._sums.setdefault(name, {})
                totals[kind] = [
                    one + other for one, other in zip(totals.get(kind, [0] * len(sums)), sums, strict=True)
                ]


def detach(named: Modules, pattern: str) -> None:
    """The modules that match get a gradient of zero, and so pass none back."""

    def block(_module: Any, _inputs: Any, output: torch.Tensor) -> None:
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient * 0)

    for name, module in named.items() if pattern else ():
        if re.search(pattern, name):
            module.register_forward_hook(block)


def _sums(tensor: torch.Tensor) -> list[float]:
    if any(how.is_partial() for how in getattr(tensor, "placements", ())):
        return [0.0] * (2 + _STRIDE)
    # Selective checkpointing counts the operators that it sees, and must not see ours.
    with torch.utils._python_dispatch._disable_current_modes():
        share = shards.local(tensor).float()
        width = share.shape[-1] if share.ndim and share.numel() else 1
        strides = [0.0] * _STRIDE if width % _STRIDE else share.reshape(-1, _STRIDE).sum(0).tolist()
        return [share.numel(), float(share.square().sum()), *strides]
