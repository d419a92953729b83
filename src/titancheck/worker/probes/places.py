"""Which module the operator that is now running belongs to, in the forward pass and in the backward pass."""

import bisect
import functools
from typing import Any

import torch

from .modules import Modules


class ModuleTracker:
    """Autograd numbers its nodes as it makes them, so a node's number says which module made it."""

    def __init__(self, named: Modules) -> None:
        self._entered = [""]
        self._numbers, self._owners = [0], [""]
        for name, module in named.items():
            # Around FSDP's own hooks, so that a module's collectives are its own.
            module.register_forward_pre_hook(functools.partial(self._enter, name), prepend=True)
            module.register_forward_hook(self._leave, always_call=True)

    @property
    def module(self) -> str:
        """Empty outside the model."""
        node = torch._C._current_autograd_node()
        if node is None or len(self._entered) > 1:
            return self._entered[-1]
        return self._owners[bisect.bisect_right(self._numbers, node._sequence_nr()) - 1]

    def _enter(self, name: str, *_: Any) -> None:
        self._entered.append(name)
        self._mark()

    def _leave(self, *_: Any) -> None:
        self._entered.pop()
        self._mark()

    def _mark(self) -> None:
        self._numbers.append(torch.autograd._get_sequence_nr())
        self._owners.append(self._entered[-1])


class LocalOperators(torch.utils._python_dispatch.TorchDispatchMode):
    """Sees each operator on this rank's own tensors: a DTensor's is first let fall apart into those."""

    supports_higher_order_operators = True

    def saw(self, operator: Any, args: Any, kwargs: Any, outcome: Any) -> None:
        raise NotImplementedError

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor and hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        outcome = operator(*args, **kwargs)
        # DTensor works out each new operator's shapes on tensors without data.
        real = all(
            type(one) in (torch.Tensor, torch.nn.Parameter) and not one.is_meta
            for one in tensors_in(args, outcome)
        )
        if real and isinstance(operator, torch._ops.OpOverload):
            self.saw(operator, args, kwargs, outcome)
        return outcome


def tensors_in(*trees: Any) -> list[torch.Tensor]:
    return [one for one in torch.utils._pytree.tree_leaves(trees) if torch.is_tensor(one)]


def is_collective(operator: Any) -> bool:
    name = operator._opname
    return "c10d" in operator.namespace and not name.startswith(("wait_", "_wrap", "check_"))
