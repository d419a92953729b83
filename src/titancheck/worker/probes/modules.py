"""The mean square of each block's output and of its gradient, to say where a difference starts.

A mean square is the same however the batch or the sequence is split or repeated over ranks.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import shards

_DEPTH = 3  # "layers.0.attention": below that, tensor parallelism leaves partial sums


class Activity:
    def __init__(self, parts: Iterable[torch.nn.Module], is_replaying: Callable[[], bool]) -> None:
        self._is_replaying = is_replaying
        self._sums: dict[str, dict[str, list[float]]] = {}
        for part in parts:
            # A wrapper and what it wraps share a name; the outer one comes first.
            named = {shards.plain_name(name): module for name, module in reversed(list(part.named_modules()))}
            for name, module in named.items():
                if name and name.count(".") < _DEPTH:
                    module.register_forward_hook(functools.partial(self._saw_output, name))

    def take(self) -> dict[str, dict[str, list[float]]]:
        """Sums of squares and counts since the last call, in the order in which modules finished."""
        sums, self._sums = self._sums, {}
        return sums

    def _saw_output(self, name: str, _module: Any, _inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) and output else output
        if torch.is_tensor(output) and output.requires_grad and not self._is_replaying():
            self._sums.setdefault(name, {})
            # Counted only when the gradient arrives, which leaves out recomputation and shape inference.
            output.register_hook(functools.partial(self._saw_gradient, name, _squares(output)))

    def _saw_gradient(self, name: str, output: list[float], gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            for kind, (squares, count) in (("output", output), ("gradient", _squares(gradient))):
                total = self._sums.setdefault(name, {}).setdefault(kind, [0.0, 0])
                total[0] += squares
                total[1] += count


def _squares(tensor: torch.Tensor) -> list[float]:
    if any(how.is_partial() for how in getattr(tensor, "placements", ())):
        return [0.0, 0]
    # Selective checkpointing counts the operators that it sees, and must not see ours.
    with torch.utils._python_dispatch._disable_current_modes():
        share = shards.local(tensor)
        return [float(share.float().square().sum()), share.numel()]
