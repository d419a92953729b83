"""Each operator of one module, with its line, a few sums of its result, and the operators that fed it."""

import contextlib
import sys
import sysconfig
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..protocol import INCOMING, Operator
from .modules import Modules
from .places import LocalOperators, Whereabouts, is_collective, tensors_in

_NOT_THEIRS = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent) + "/", "<")
_STANDARD = sysconfig.get_paths()["stdlib"]
Line = tuple[str, int, str]  # with its function


class Tracer(LocalOperators):
    def __init__(self, named: Modules, module: str) -> None:
        super().__init__()
        self._whereabouts, self._module = Whereabouts(named), module
        self._seen: dict[str, Operator] = {}
        self._writers: dict[int, str] = {}  # by storage
        self._made_at: dict[int, Line] = {}  # by autograd node
        self._visit: tuple[object, Counter[str]] = None, Counter()
        if module in named:
            named[module].register_forward_pre_hook(self._enter)
            named[module].register_forward_hook(self._leave)

    @contextlib.contextmanager
    def tracing(self, into: list[Operator]) -> Iterator[None]:
        with self:
            yield
        into += self._seen.values()
        self._seen, self._writers = {}, {}

    def saw(self, operator: Any, args: Any, kwargs: Any, outcome: Any) -> None:
        node = torch._C._current_autograd_node()
        if not f"{self._whereabouts.module}.".startswith(f"{self._module}.") or operator.is_view:
            return
        if node and torch.is_grad_enabled():  # a forward pass that is being repeated
            return
        line = _caller() or self._made_at.get(node._sequence_nr() if node else -1)
        results = [one for one in tensors_in(outcome) if one.is_floating_point() or one.is_complex()]
        if not (line and results) or "empty" in operator._opname:
            return
        if not node:
            self._made_at.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        inputs = {self._writers.get(id(one.untyped_storage())) for one in tensors_in(args, kwargs)}
        if self._visit[0] != (line, node and node.name()):
            self._visit = (line, node and node.name()), Counter()
        name = f"{operator.namespace}.{operator._opname}"
        for result in results:
            self._visit[1][name] += 1
            key = f"{line[0]}:{line[1]} {node.name() if node else ''} {name} {self._visit[1][name]}"
            sums = (
                (0.0, 0.0, 0.0) if is_collective(operator) else _sums(result)
            )  # its result is not there yet
            one = self._seen.get(key) or Operator(key, name, *line, node.name() if node else "", (0.0,) * 3)
            fed_by = tuple(sorted({*one.inputs, *filter(None, inputs)} - {key}))
            self._seen[key] = replace(
                one, inputs=fed_by, sums=tuple(map(sum, zip(one.sums, sums, strict=True)))
            )
            self._wrote(key, result)

    def _enter(self, module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """An input's alias gets the gradient from this module alone."""
        aliases = tuple(one.view_as(one) if getattr(one, "requires_grad", False) else one for one in inputs)
        for alias in (one for one in aliases if getattr(one, "requires_grad", False)):
            alias.register_hook(lambda gradient: self._hands_on("input's gradient", gradient))
        return aliases

    def _leave(self, _module: Any, _inputs: Any, output: Any) -> None:
        for tensor in tensors_in(output)[:1]:
            self._hands_on("output", tensor)
            if tensor.requires_grad:
                tensor.register_hook(lambda gradient: self._wrote(INCOMING, gradient))

    def _hands_on(self, role: str, tensor: torch.Tensor) -> None:
        if (key := self._writers.get(id(_storage(tensor)))) in self._seen:
            self._seen[key] = replace(self._seen[key], role=role)

    def _wrote(self, key: str, tensor: torch.Tensor) -> None:
        storage = _storage(tensor)
        self._writers[id(storage)] = key
        weakref.finalize(storage, self._writers.pop, id(storage), None)


def _storage(tensor: Any) -> Any:
    while (inner := getattr(tensor, "_local_tensor", getattr(tensor, "elem", None))) is not None:
        tensor = inner
    return tensor.untyped_storage()


def _caller() -> Line | None:
    """The innermost line outside torch and titancheck. None for a backward pass that torch itself wrote."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_engine_run_backward":
        file = frame.f_code.co_filename
        if not (file.startswith(_NOT_THEIRS) or (file.startswith(_STANDARD) and "-packages/" not in file)):
            return file, frame.f_lineno, getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frame = frame.f_back
    return None


def _sums(tensor: torch.Tensor) -> tuple[float, ...]:
    values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    values = values.detach().cpu().double().nan_to_num(0, 0, 0)
    return float(values.sum()), float(values.abs().sum()), float(values.square().sum())
