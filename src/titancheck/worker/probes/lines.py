"""Notes which of some given lines run, and in which part of the computation."""

import os
import re
import sys
import threading
from collections.abc import Mapping
from typing import Any

import torch

from ..journal import Journal
from ..protocol import Ran

# By the name of a function on the stack. The innermost one that fits, or a module's forward, gives the place.
_PLACES = (
    (re.compile(r"(micro)?batch_generator|_worker_loop"), "data"),
    (re.compile(r"_?init_(weights|states|param\w*|self_\w+)|reset_parameters"), "initialisation"),
    (re.compile(r"(?!build)\w*(loss|cross_entropy)\w*"), "the loss"),
    (re.compile(r"backward"), "backward"),
    (re.compile(r"validate|log_validation|log"), "metrics"),
    (re.compile(r"train_step"), "step"),
)
_names: dict[int, str] = {}


def name_modules(named: Mapping[str, torch.nn.Module]) -> None:
    _names.update({id(module): name for name, module in named.items()})


def watch(wanted: Mapping[str, tuple[int, ...]], journal: Journal) -> None:
    """`wanted` holds line numbers by real path. Line 0 is noted for a file that is imported."""
    told: set[Ran] = set()
    by_file: dict[str, frozenset[int]] = {}

    def tell(ran: Ran) -> None:
        if ran not in told:
            told.add(ran)
            journal.write(ran)

    def on_line(frame: Any, event: str, _: Any) -> Any:
        if event == "line" and frame.f_lineno in by_file[frame.f_code.co_filename]:
            tell(Ran(os.path.realpath(frame.f_code.co_filename), frame.f_lineno, _place(frame)))
        return on_line

    def on_call(frame: Any, *_: Any) -> Any:
        if (file := frame.f_code.co_filename) not in by_file:
            by_file[file] = frozenset(wanted.get(os.path.realpath(file), ()))
        return on_line if by_file[file] else None

    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    for file in {os.path.realpath(one) for one in files if isinstance(one, str)} & wanted.keys():
        tell(Ran(file, 0, "set-up"))
    threading.settrace(on_call)
    sys.settrace(on_call)


def _place(frame: Any) -> str:
    while frame:
        function = frame.f_code.co_name
        if function == "_call_impl" and (name := _names.get(id(frame.f_locals.get("self")))):
            return name
        if place := next((place for pattern, place in _PLACES if pattern.fullmatch(function)), None):
            return place
        frame = frame.f_back
    return "set-up"
