"""A process that holds torch and the other libraries between commands, and forks warm parents.

It never imports the stack. A parent that is about to start asks it first, and imports everything itself
unless the keeper's libraries are exactly what it would get.
"""

import contextlib
import ctypes
import gc
import hashlib
import importlib
import multiprocessing.process
import os
import re
import select
import signal
import socket
import struct
import sys
import time
from pathlib import Path
from typing import NoReturn

from . import forkserver, freshness, protocol, variables
from .checkout import PACKAGES
from .protocol import Borrow, Keep, Serve, Subject

_PR_SET_CHILD_SUBREAPER = 36
_MOST_SECONDS_TO_IMPORT, _MOST_SECONDS_TO_ASK = 300, 10
_TAKEN, _TOO_EARLY = b"t", b"e"


def main(spec: Path) -> int:
    subject, request = protocol.read_spec(spec)
    if isinstance(request, Keep):
        return 0 if os.fork() else _keep(subject, request)
    assert isinstance(request, Serve)
    answer = _borrow(subject, spec) if request.borrow else b""
    if protocol.answer_path(spec).exists():
        return 0
    return forkserver.serve(spec, libraries_may_come_first=_TOO_EARLY not in answer)


def _address(subject: Subject) -> str:
    """In Linux's abstract namespace, which leaves no file and lets only one process listen."""
    kind = [sys.executable, subject.backend, subject.uses_npu, os.environ["PYTHONHASHSEED"]]
    return f"\0titancheck-{os.getuid()}-{hashlib.sha256(repr(kind).encode()).hexdigest()[:32]}"


def _is_our_users(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _borrow(subject: Subject, spec: Path) -> bytes:
    """Have a keeper's fork be the parent. Returns when that has ended, or at once if there is none."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as keeper, contextlib.suppress(OSError):
        keeper.settimeout(_MOST_SECONDS_TO_IMPORT)
        keeper.connect(_address(subject))
        if _is_our_users(keeper):
            request = Borrow(
                str(spec), freshness.circumstances(), dict(os.environ), str(Path.cwd()), (*sys.path,)
            )
            socket.send_fds(keeper, [b"-"], [sys.stdout.fileno()])
            keeper.sendall(protocol.dumps(request).encode() + b"\n")
            if keeper.recv(1) == _TAKEN:
                keeper.settimeout(None)
                answer = _await_end(keeper)
    return answer


def _await_end(keeper: socket.socket) -> bytes:
    def end(*_: object) -> None:
        keeper.shutdown(socket.SHUT_WR)
        keeper.recv(1)
        os._exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, end)
    with keeper.makefile("rb") as reader:
        answer = reader.read()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return answer


def _keep(subject: Subject, request: Keep) -> NoReturn:
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            signal.alarm(_MOST_SECONDS_TO_IMPORT)
            _end_the_last(subject)
            listener.bind(_address(subject))
            listener.listen()
            imports = _import(subject, request)
            signal.alarm(0)
            if sys.modules.keys().isdisjoint(PACKAGES):
                _lend(listener, imports, request.idle_seconds)
    finally:
        os._exit(0)


def _end_the_last(subject: Subject) -> None:
    with socket.socket(socket.AF_UNIX) as last, contextlib.suppress(OSError):
        last.connect(_address(subject))
        last.shutdown(socket.SHUT_WR)
        last.recv(1)


def _import(subject: Subject, request: Keep) -> freshness.Imports:
    imports = freshness.Imports(request.libraries.named)
    forkserver.import_torch(subject)
    first = set(sys.modules)
    for name in request.libraries.modules:
        importlib.import_module(name)
    imports.finish(early=sys.modules.keys() - first)
    gc.freeze()
    return imports


def _lend(listener: socket.socket, imports: freshness.Imports, idle_seconds: float) -> None:
    """Until it has been idle for that long, or a new keeper asks for its place."""
    added = [entry for entry in sys.path if entry not in imports.path]
    used = time.monotonic()
    while time.monotonic() < used + idle_seconds:
        os.chdir("/")  # it must not keep a folder in use
        if _reap():
            used = time.monotonic()
        if not select.select([listener], [], [], 1)[0]:
            continue
        with listener.accept()[0] as connection:
            if not _is_our_users(connection):
                continue
            connection.settimeout(_MOST_SECONDS_TO_ASK)
            if not (log := socket.recv_fds(connection, 1, 1)[1]):
                return listener.close()
            with connection.makefile() as reader:
                request = protocol.loads(Borrow, reader.readline())
            os.chdir(request.cwd)
            sys.path[:] = [*request.path, *added]
            if imports.stand_for(request.circumstances, request.env) and os.fork() == 0:
                listener.close()
                _guard(connection, request, imports, log[0])
            os.close(log[0])


def _reap() -> bool:
    """Whether a child still runs."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


def _guard(connection: socket.socket, request: Borrow, imports: freshness.Imports, log: int) -> NoReturn:
    """Nothing below this process outlives the connection, which the kernel closes even on SIGKILL."""
    try:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        connection.sendall(_TAKEN)
        if (parent := os.fork()) == 0:
            _become_parent(connection, request, imports, log)
        while not select.select([connection], [], [], 0.05)[0] and os.waitpid(-1, os.WNOHANG)[0] != parent:
            pass
        while _reap():  # each orphan becomes our child in turn
            for child in _children():
                os.kill(child, signal.SIGKILL)
            time.sleep(0.002)
    finally:
        os._exit(0)


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if re.search(rb"\nPPid:\s%d\n" % os.getpid(), (status / "status").read_bytes()):
                found.append(int(status.name))
    return found


def _become_parent(
    connection: socket.socket, request: Borrow, imports: freshness.Imports, log: int
) -> NoReturn:
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        for name in imports.variables.keys() - request.env.keys():
            os.environ.pop(name, None)
        os.environ.update(request.env.items() - imports.variables.items())
        # Both were taken from the working directory at import.
        multiprocessing.process.ORIGINAL_DIR = request.cwd  # type: ignore[attr-defined]
        if (
            dynamo := sys.modules.get("torch._dynamo.config")
        ) and "TORCH_COMPILE_DEBUG_DIR" not in os.environ:
            dynamo.debug_dir_root = f"{request.cwd}/torch_compile_debug"  # type: ignore[attr-defined]
        before, read = dict(os.environ), set(variables.readers)

        def vouch(named: set[str]) -> None:
            # What a dropped library did at import would hide its absence.
            if not named.issuperset(imports.named):
                os._exit(0)
            if imports.came_too_early(before, read):
                connection.sendall(_TOO_EARLY)
                os._exit(0)
            connection.close()

        forkserver.serve(Path(request.spec), vouch=vouch)
    finally:
        os._exit(0)
