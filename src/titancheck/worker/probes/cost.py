"""Counts what a step costs. Unlike its time, these counts do not depend on the machine or on its load."""

import functools
import gc
import sys
import weakref
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import torch
from torch.utils import flop_counter

from ..journal import Journal
from ..protocol import Cost
from ..titan.trainer import View
from . import shards
from .places import LocalOperators, ModuleTracker, is_collective, tensors_in
from .wrapping import around

_WORKER = str(Path(__file__).parents[1])
_aten = torch.ops.aten


def attach(view: View, journal: Journal) -> None:
    counter = _Counter(ModuleTracker(shards.named_modules(view.model_parts)))
    view.on_start(lambda _: counter.start())

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        with counter:
            outcome = run(*args, **kwargs)
        gc.collect()
        journal.write(Cost(view.step, counter.take()))
        return outcome


class _Counter(LocalOperators):
    def __init__(self, tracker: ModuleTracker) -> None:
        super().__init__()
        self._tracker, self._memory = tracker, _Memory()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def start(self) -> None:
        gc.collect()
        for one in gc.get_objects():
            if type(one) in (torch.Tensor, torch.nn.Parameter) and not one.is_meta:
                self._memory.add(one.untyped_storage(), "")
        resize, tolist = torch.UntypedStorage.resize_, torch.Tensor.tolist

        def resize_and_count(storage: Any, size: int) -> Any:  # as FSDP frees and regains its weights
            outcome = resize(storage, size)
            self._memory.add(storage, self._tracker.module)
            return outcome

        def read_and_count(tensor: torch.Tensor) -> Any:
            self._count_read()
            return tolist(tensor)

        torch.UntypedStorage.resize_, torch.Tensor.tolist = resize_and_count, read_and_count

    def take(self) -> dict[str, dict[str, float]]:
        counts = {**self._counts, **self._memory.take()}
        self._counts = defaultdict(Counter)
        return {quantity: dict(+by_module) for quantity, by_module in counts.items()}

    def saw(self, operator: Any, args: Any, kwargs: Any, outcome: Any) -> None:
        module, made = self._tracker.module, tensors_in(outcome)
        if is_collective(operator):
            moved = [*tensors_in(args), *made]
            self._counts["collectives"][module] += 1
            self._counts["collective_bytes"][module] += max((one.nbytes for one in moved), default=0)
            for one in moved:
                self._memory.forget(one.untyped_storage())
            return
        if operator is _aten._local_scalar_dense.default:
            self._count_read()
        self._counts["operations"][module] += _operations(operator, args, kwargs, outcome)
        for one in made:
            if one.layout is torch.strided:
                self._memory.add(one.untyped_storage(), module)

    def _count_read(self) -> None:
        """Unless it is titancheck's own, or that of a stand-in for a device's kernel."""
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_filename.endswith(
            ("/cost.py", "/places.py", "/_compile.py", "/eval_frame.py")
        ):
            frame = frame.f_back
        if not (frame and frame.f_code.co_filename.startswith(_WORKER)):
            self._counts["host_reads"][self._tracker.module] += 1


def _operations(operator: Any, args: Any, kwargs: Any, outcome: Any) -> int:
    """Products and attention by torch's formulas, and one for each element of any other arithmetic."""
    packet, name = operator.overloadpacket, operator._opname
    if formula := flop_counter.flop_registry.get(packet):
        return int(formula(*args, **kwargs, out_val=outcome))
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        return int(flop_counter.sdpa_flop_count(*(one.shape for one in args[:3])))
    if name == "_scaled_dot_product_flash_attention_for_cpu_backward":
        return int(flop_counter.sdpa_backward_flop_count(*(one.shape for one in args[:4])))
    if name == "_grouped_mm":
        return int(2 * args[0].numel() * args[1].shape[-1])
    arithmetic = any(tag.name in ("pointwise", "reduction") for tag in operator.tags) or "softmax" in name
    if not arithmetic:
        return 0
    return max((one.numel() for one in tensors_in(args, outcome) if one.is_floating_point()), default=0)


class _Memory:
    """The bytes of live tensors, by the module that made them."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[str, int] | None] = {}
        self._live: Counter[str] = Counter()
        self._peak: Counter[str] = Counter()
        self._total = self._most = 0

    def add(self, storage: Any, module: str) -> None:
        """Or note its new size."""
        if (held := self._entry(storage, module)) is not None:
            self._set(id(storage), (held[0], storage.nbytes()))
            if self._total > self._most:
                self._most, self._peak = self._total, self._live.copy()

    def forget(self, storage: Any) -> None:
        """A collective's thread lets go of its buffers when it gets round to it, so they count no longer."""
        self._entry(storage, "")
        self._set(id(storage), None)

    def take(self) -> dict[str, Counter[str]]:
        counts = {"peak_bytes": self._peak, "live_bytes": self._live.copy()}
        self._most, self._peak = self._total, self._live.copy()
        return counts

    def _entry(self, storage: Any, module: str) -> tuple[str, int] | None:
        if id(storage) not in self._held:
            self._held[id(storage)] = module, 0
            weakref.finalize(storage, functools.partial(self._died, id(storage))).atexit = False
        return self._held[id(storage)]

    def _set(self, key: int, entry: tuple[str, int] | None) -> None:
        for sign, one in ((-1, self._held[key]), (1, entry)):
            if one:
                self._live[one[0]] += sign * one[1]
                self._total += sign * one[1]
        self._held[key] = entry

    def _died(self, key: int) -> None:
        self._set(key, None)
        del self._held[key]
