"""Each operator of one module, with its line, a few sums of its result, and the operators that fed it."""

import contextlib
import sys
import sysconfig
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..protocol import GIVEN, INCOMING, Operator
from .modules import Modules
from .places import LocalOperators, ModuleTracker, is_collective, tensors_in

_NOT_THEIRS = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent) + "/", "<")
_STANDARD = sysconfig.get_paths()["stdlib"]
_DEPTH = 4


@dataclass(frozen=True)
class _Site:
    file: str
    line: int
    function: str
    key: str  # tells apart the ways to that line
    emulating: str = ""  # the operator of torch_npu


class Tracer(LocalOperators):
    def __init__(self, named: Modules, module: str) -> None:
        super().__init__()
        self._tracker, self._module = ModuleTracker(named), module
        self._seen: dict[str, Operator] = {}
        self._writers: dict[int, set[str]] = {}  # by storage
        self._made_at: dict[int, _Site] = {}  # by autograd node
        self._visit: tuple[object, Counter[str]] = None, Counter()
        if module in named:
            named[module].register_forward_pre_hook(self._enter, with_kwargs=True)
            named[module].register_forward_hook(self._leave)

    @contextlib.contextmanager
    def tracing(self, into: list[Operator]) -> Iterator[None]:
        with self:
            yield
        into += self._seen.values()
        self._seen, self._writers = {}, {}

    def saw(self, operator: Any, args: Any, kwargs: Any, outcome: Any) -> None:
        node = torch._C._current_autograd_node()
        results = [one for one in tensors_in(outcome) if one.is_floating_point() or one.is_complex()]
        if operator.is_view or "empty" in operator._opname or not results:
            return
        inputs = {key for one in tensors_in(args, kwargs) for key in self._writers.get(id(_storage(one)), ())}
        repeated = node and torch.is_grad_enabled()  # a forward pass, under recomputation
        if repeated or not f"{self._tracker.module}.".startswith(f"{self._module}."):
            return
        maker = self._made_at.get(node._sequence_nr()) if node else None
        if not (site := _caller() or maker):  # the backward pass of a view only hands gradients on
            self._wrote(inputs, results[0])
            return
        visit = f"{maker.key} {node.name()} {site.line}" if maker else f"{self._tracker.module} {site.key}"
        if self._visit[0] != visit:
            self._visit = visit, Counter()
        name = f"{operator.namespace}.{operator._opname}"
        for result in results:
            self._visit[1][name] += 1
            key = f"{visit} {name} {self._visit[1][name]}"
            if not node:
                self._made_at.setdefault(torch.autograd._get_sequence_nr() - 1, replace(site, key=key))
            where = site.file, site.line, site.function, node.name() if node else ""
            one = self._seen.get(key) or Operator(key, site.emulating or name, *where, (0.0,) * 3)
            # A collective's result is not there yet.
            sums = (
                one.sums if is_collective(operator) else map(sum, zip(one.sums, _sums(result), strict=True))
            )
            self._seen[key] = replace(
                one, inputs=tuple(sorted({*one.inputs, *inputs} - {key})), sums=tuple(sums)
            )
            self._wrote({key}, result)

    def _enter(self, _module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return tuple(map(self._given, args)), {name: self._given(one) for name, one in kwargs.items()}

    def _given(self, value: Any) -> Any:
        """An input's alias gets the gradient from this module alone."""
        if not getattr(value, "requires_grad", False):
            return value
        alias = value.view_as(value)
        alias.register_hook(lambda gradient: self._hands_on("input's gradient", gradient))
        self._wrote({GIVEN}, alias)
        return alias

    def _leave(self, _module: Any, _inputs: Any, output: Any) -> None:
        for tensor in tensors_in(output)[:1]:
            self._hands_on("output", tensor)
            if tensor.requires_grad:
                tensor.register_hook(lambda gradient: self._wrote({INCOMING}, gradient))

    def _hands_on(self, role: str, tensor: torch.Tensor) -> None:
        for key in self._writers.get(id(_storage(tensor)), set()) & self._seen.keys():
            self._seen[key] = replace(self._seen[key], role=role)

    def _wrote(self, keys: set[str], tensor: torch.Tensor) -> None:
        storage = _storage(tensor)
        self._writers[id(storage)] = keys
        weakref.finalize(storage, self._writers.pop, id(storage), None)


def _storage(tensor: Any) -> Any:
    while (inner := getattr(tensor, "_local_tensor", getattr(tensor, "elem", None))) is not None:
        tensor = inner
    return tensor.untyped_storage()


def _caller() -> _Site | None:
    """The innermost line outside torch and titancheck. None for a backward pass that torch itself wrote."""
    frame: Any = sys._getframe()
    theirs, emulating = list[tuple[str, int, str]](), ""
    while frame and frame.f_code.co_name != "_engine_run_backward":
        file = frame.f_code.co_filename
        if file.endswith("/npu/rules.py") and frame.f_code.co_name == "counted" and not theirs:
            emulating = f"torch_npu.{frame.f_locals['name']}"
        if not (file.startswith(_NOT_THEIRS) or (file.startswith(_STANDARD) and "-packages/" not in file)):
            theirs.append((file, frame.f_lineno, getattr(frame.f_code, "co_qualname", frame.f_code.co_name)))
        frame = frame.f_back
    if not theirs:
        return None
    way = "<".join(f"{Path(file).name}:{line}" for file, line, _ in theirs[:_DEPTH])
    return _Site(*theirs[0], way, emulating)


def _sums(tensor: torch.Tensor) -> tuple[float, ...]:
    values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    values = values.detach().cpu().double().nan_to_num(0, 0, 0)
    return float(values.sum()), float(values.abs().sum()), float(values.square().sum())
