"""The warm parent: imports the stack once, then forks an agent for each job that connects."""

import builtins
import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import agent, linecov, loads, protocol, variables
from .checkout import PACKAGES
from .prepare import emulate, load_stack
from .protocol import FOR_TRANSFORMERS, Libraries, Readiness, Serve, Subject
from .warmup import warm_libraries

# What a run would import late, in every rank again. A name that a version lacks is passed over.
_LATE_IMPORTS = ("torchtitan.hf_datasets.text_datasets",)


def serve(
    spec: Path, libraries_may_come_first: bool = True, vouch: Callable[[set[str]], None] | None = None
) -> int:
    """In a keeper's fork, `vouch` gets what was imported by name, and may end the process."""
    subject, request = protocol.read_spec(spec)
    assert isinstance(request, Serve)
    variables.watch(True)
    reseed, later = False, Libraries()
    try:
        import_torch(subject)
        first = set(sys.modules)
        if request.coverage:  # forked ranks inherit the lines that the import ran
            linecov.start(request.coverage, None)
        with _noting_imports() as importers:
            reseed = _import_stack(subject)
        linecov.stop()
        if vouch:
            variables.watch(False)
            vouch(set(importers))
            variables.watch(True)
        warm_libraries()
        importlib.import_module(".shapes", __package__).share_through(spec.with_name("shapes"))
        loads.note_edited_libraries()
        unsafe = _why_unsafe(subject.entry)
        if libraries_may_come_first:
            later = _libraries_beyond(first, importers, subject.entry)
    except Exception as error:
        if vouch:  # the asker tries for itself, and so finds the cause
            return 1
        traceback.print_exc()
        unsafe = f"importing the stack failed ({type(error).__name__})"
    variables.watch(False)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(request.socket)
    listener.listen(128)
    state = Readiness(unsafe, (*variables.readers,), variables.native_libraries(), None if vouch else later)
    draft = spec.with_suffix(".tmp")
    draft.write_text(protocol.dumps(state))
    draft.replace(protocol.answer_path(spec))
    if unsafe:
        return 0
    _settle()
    branch = None
    while True:
        connection, _ = listener.accept()
        if connection.recv(1) == FOR_TRANSFORMERS:
            branch = branch or _branch([listener, connection], reseed)
            with contextlib.suppress(OSError):  # if it died, the closed connection tells the caller
                socket.send_fds(branch, [FOR_TRANSFORMERS], [connection.fileno()])
            connection.close()
        else:
            _hand_to_agent(connection, listener, reseed)


def _hand_to_agent(connection: socket.socket, source: socket.socket, reseed: bool) -> None:
    if os.fork() == 0:
        source.close()
        agent.run(connection, reseed)
    connection.close()


def _branch(inherited: list[socket.socket], reseed: bool) -> socket.socket:
    """A second parent that also holds transformers, which the trainer's ranks must not see imported."""
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return ours
    try:
        for other in (ours, *inherited):
            other.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may run a program and wait for it
        gc.disable()
        importlib.import_module(".hf.model", __package__).preload()
        _settle()
        while descriptors := socket.recv_fds(theirs, 1, 1)[1]:
            _hand_to_agent(socket.socket(fileno=descriptors[0]), theirs, reseed)
    finally:
        os._exit(0)


def _settle() -> None:
    # A rank runs the exit handlers, but must not remove what later ranks share, such as a temporary folder.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    gc.freeze()  # the trainer's collections skip all that is imported, and leave its pages shared
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def import_torch(subject: Subject) -> None:
    """All that comes before the first line of any stack."""
    gc.disable()
    emulate(subject.backend, subject.uses_npu)


def _import_stack(subject: Subject) -> bool:
    """Says whether the random state is still unseeded, as in a new process."""
    import torch

    seed = torch.initial_seed()
    load_stack(subject)
    for name in (*_LATE_IMPORTS, f"{__package__}.rank", f"{__package__}.probes.attaching"):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not name.startswith(str(error.name)):
                raise
    return bool(torch.initial_seed() == seed)


@contextlib.contextmanager
def _noting_imports() -> Iterator[dict[str, set[str]]]:
    """The modules whose import statements name each module, even one that is already loaded."""
    importers: dict[str, set[str]] = {}
    stock = builtins.__import__

    def note(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        for named in () if level else (name, *(f"{name}.{part}" for part in fromlist or ())):
            importers.setdefault(named, set()).add((globals or {}).get("__name__", ""))
        return stock(name, globals, locals, fromlist, level)

    builtins.__import__ = note
    try:
        yield importers
    finally:
        if builtins.__import__ is note:
            builtins.__import__ = stock


def _libraries_beyond(first: set[str], importers: dict[str, set[str]], entry: str) -> Libraries:
    """The installed modules that the stack has imported. Not torch's, since stacks patch those on the way."""
    left_out = {"torch", __package__, *PACKAGES, entry.partition(".")[0]}
    specs = (getattr(module, "__dict__", {}).get("__spec__") for module in list(sys.modules.values()))
    modules = tuple(
        spec.name
        for spec in specs
        if spec and spec.name not in first and spec.name.partition(".")[0] not in left_out
        if "-packages/" in str(spec.origin)
    )
    stacks = {name for name in sys.modules if name.partition(".")[0] in left_out - {"torch", __package__}}
    return Libraries(modules, tuple(name for name in modules if importers.get(name, set()) & stacks))


def _why_unsafe(entry: str) -> str:
    import torch

    packages = (sys.modules.get(name) for name in (*PACKAGES, entry.split(".")[0]))
    sources = tuple(path + os.sep for package in packages for path in getattr(package, "__path__", ()))
    for name in agent.rank_variables(0, 1, 0):
        for file in sorted(variables.readers.get(name, ())):
            if file.startswith(sources):
                return f"{Path(file).name} reads {name} at import"
    if torch.distributed.is_initialized() or torch.cuda.is_initialized():
        return "importing the stack starts a device or a process group"
    if threading.active_count() > 1:
        return f"importing the stack starts the thread {threading.enumerate()[-1].name}"
    return ""
