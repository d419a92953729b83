"""The warm parent: imports the stack once, then forks an agent for each job that connects."""

import contextlib
import gc
import importlib
import os
import re
import signal
import socket
import sys
import threading
import traceback
import weakref
from pathlib import Path

from . import agent, linecov, protocol
from .prepare import load_stack
from .protocol import FOR_TRANSFORMERS, Readiness, Serve, Subject
from .warmup import warm_libraries

# What a run would import late, in every rank again. A name that a version lacks is passed over.
_LATE_IMPORTS = ("torchtitan.hf_datasets.text_datasets",)


def serve(spec: Path) -> int:
    subject, request = protocol.read_spec(spec)
    assert isinstance(request, Serve)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(request.socket)
    listener.listen(128)
    readers = _watch_environment()
    try:
        if request.coverage:  # forked ranks inherit the lines that the import ran
            linecov.start(request.coverage, None)
        reseed = _preload(subject)
        linecov.stop()
        unsafe = _why_unsafe(readers, subject.entry)
    except Exception as error:
        traceback.print_exc()
        reseed, unsafe = False, f"importing the stack failed ({type(error).__name__})"
    os.environ.__class__ = os._Environ
    draft = spec.with_suffix(".tmp")
    draft.write_text(protocol.dumps(Readiness(unsafe, tuple(sorted(readers)), _native_libraries())))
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


def _preload(subject: Subject) -> bool:
    """Import it all. Says whether the random state is still unseeded, as in a new process."""
    gc.disable()
    if subject.backend != "npu":
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    import torch

    seed = torch.initial_seed()
    load_stack(subject)
    for name in (*_LATE_IMPORTS, f"{__package__}.rank", f"{__package__}.probes.attaching"):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not name.startswith(str(error.name)):
                raise
    warm_libraries()
    return bool(torch.initial_seed() == seed)


def _watch_environment() -> dict[str, set[str]]:
    """From now on, note which files read which variables."""
    readers: dict[str, set[str]] = {}

    class Watched(os._Environ):
        def __getitem__(self, key: str) -> str:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                frame = frame.f_back
            readers.setdefault(key, set()).add(frame.f_code.co_filename)
            return str(super().__getitem__(key))

    os.environ.__class__ = Watched
    return readers


def _native_libraries() -> tuple[str, ...]:
    return tuple(sorted(set(re.findall(r"/.*\.so\b.*", Path("/proc/self/maps").read_text()))))


def _why_unsafe(readers: dict[str, set[str]], entry: str) -> str:
    import torch

    packages = (sys.modules.get(name) for name in ("torchtitan", "torchtitan_npu", entry.split(".")[0]))
    sources = tuple(path + os.sep for package in packages for path in getattr(package, "__path__", ()))
    for name in agent.rank_variables(0, 1, 0):
        for file in sorted(readers.get(name, ())):
            if file.startswith(sources):
                return f"{Path(file).name} reads {name} at import"
    if torch.distributed.is_initialized() or torch.cuda.is_initialized():
        return "importing the stack starts a device or a process group"
    if threading.active_count() > 1:
        return f"importing the stack starts the thread {threading.enumerate()[-1].name}"
    return ""
