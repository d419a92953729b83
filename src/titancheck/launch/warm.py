"""Launches by forking from a parent that has already imported torch and the stack."""

import contextlib
import functools
import re
import shutil
import socket
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from titancheck.launch.job import Job, Running
from titancheck.launch.locks import Cancelled
from titancheck.launch.supervisor import GRACE_SECONDS, Supervised
from titancheck.plan.planning import rank_environment
from titancheck.plan.target import WORKER_ENTRY, Stack, Target
from titancheck.worker import protocol
from titancheck.worker.protocol import CompareExport, Fork, Oracle, Readiness, Serve

MOST_IDLE_PARENTS = 3  # each holds about 400 MB
# Read by the interpreter or by native code as it loads, where the parent cannot watch.
_ACTS_AT_LOAD = re.compile(
    r"PATH$|HOME$|TMPDIR$|TZ$|LANG$|(PYTHON|LC_|LD_|MALLOC_|GLIBC_|TORCH|PYTORCH|ATEN_|C10_|GLOG_|OMP_|GOMP_|KMP_"
    r"|MKL_|DNNL_|ONEDNN_|OPENBLAS_|NPY_|ARROW_|CUDA_|ASCEND_)"
)

_COVERED_BY_THOSE = re.compile(
    r"/(torch|nvidia|triton|numpy|scipy|pandas|pyarrow|lib-dynload)[./]|/lib(c|python[\d.]*)\.so"
)


@functools.cache
def _may_read(library: str, variable: str) -> bool:
    """Native code that reads a variable has its name in it."""
    try:
        return (
            not _COVERED_BY_THOSE.search(library) and variable.encode() + b"\0" in Path(library).read_bytes()
        )
    except OSError:  # it was loaded from a file that is gone
        return False


class Parent:
    def __init__(
        self, target: Target, stack: Stack, env: Mapping[str, str], cwd: Path, coverage: bool
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="titancheck-"))  # private, and short enough for a socket
        spec = self._folder / "spec.json"
        self.socket, self._ready = self._folder / "socket", protocol.answer_path(spec)
        self.users = 0
        request = Serve(str(self.socket), tuple(map(str, stack.sources)) if coverage else ())
        spec.write_text(protocol.spec_text(stack.on(target.backend), request), "utf-8")
        command = [target.python, str(WORKER_ENTRY), str(spec)]
        self._process = Supervised(command, self._folder / "log", env, cwd)

    def wait_ready(self, cancel: threading.Event, patience: float) -> Readiness:
        for _ in range(int(patience / 0.02)):
            code = self._process.poll()
            if self._ready.exists():
                state = protocol.loads(Readiness, self._ready.read_bytes())
                return replace(state, unsafe=state.unsafe or ("" if code is None else "the warm parent died"))
            if code is not None:
                return Readiness(f"importing the stack ended the warm parent with code {code}", (), ())
            if cancel.wait(0.02):
                raise Cancelled
        self._process.stop()
        return Readiness(f"importing the stack took over {patience:g} s", (), ())

    def close(self) -> None:
        self._process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)


class Forked:
    """A job under an agent of the warm parent, which stops it when this connection closes."""

    def __init__(self, parent: Parent, job: Job) -> None:
        self._code: int | None = None
        self._connection = socket.socket(socket.AF_UNIX)
        env = {**job.env, **job.placement}
        request = Fork(str(job.spec), job.ranks, job.port, str(job.log), env, str(job.cwd), GRACE_SECONDS)
        branch = (
            protocol.FOR_TRANSFORMERS
            if isinstance(protocol.read_spec(job.spec)[1], CompareExport | Oracle)
            else b"-"
        )
        with contextlib.suppress(OSError):  # a dead parent shows in `poll`
            self._connection.connect(str(parent.socket))
            self._connection.sendall(branch + protocol.dumps(request).encode() + b"\n")

    def poll(self, flags: int = socket.MSG_DONTWAIT) -> int | None:
        if self._code is None:
            try:
                self._code = int(self._connection.recv(16, flags))
            except BlockingIOError:
                pass
            except (OSError, ValueError):
                self._code = 1
        return self._code

    def started(self) -> bool:
        return True

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
        self.poll(flags=0)
        self._connection.close()


class WarmParents:
    """Keeps a parent for each stack, working directory and set of variables that act at import."""

    def __init__(self, cancel: threading.Event, patience: float, coverage: bool) -> None:
        self._cancel, self._patience, self._coverage = cancel, patience, coverage
        self._parents: dict[object, Parent] = {}
        self._lock = threading.Lock()

    def hold(self, target: Target, stack: Stack, env: Mapping[str, str], cwd: Path) -> tuple[Parent, str]:
        """A parent for these jobs, kept until `release`, and the reason if it cannot fork them."""
        at_import = {name: value for name, value in env.items() if _ACTS_AT_LOAD.match(name)}
        while True:
            parent = self._parent(target, stack, rank_environment(target) | at_import, cwd)
            state = parent.wait_ready(self._cancel, self._patience)
            more = at_import | {
                name: value
                for name, value in env.items()
                if name in state.read_at_import or any(_may_read(one, name) for one in state.libraries)
            }
            if more == at_import:
                return parent, state.unsafe
            self.release(parent)
            at_import = more

    def release(self, parent: Parent) -> None:
        with self._lock:
            parent.users -= 1
            idle = [key for key, other in self._parents.items() if not other.users]
            spare = [self._parents.pop(key) for key in idle[:-MOST_IDLE_PARENTS]]
        for other in spare:
            other.close()

    def _parent(self, target: Target, stack: Stack, env: dict[str, str], cwd: Path) -> Parent:
        key = (target.python, stack.entry, cwd, frozenset(env.items()))
        with self._lock:
            parent = self._parents.pop(key, None) or Parent(target, stack, env, cwd, self._coverage)
            self._parents[key] = parent  # the most recently used comes last
            parent.users += 1
        return parent

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()


class WarmLauncher:
    """The Launcher for the jobs of one parent."""

    def __init__(self, warm: WarmParents, parent: Parent) -> None:
        self._warm, self._parent = warm, parent

    def start(self, job: Job) -> Running:
        return Forked(self._parent, job)

    def close(self) -> None:
        self._warm.release(self._parent)
