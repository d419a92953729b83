"""Launches by forking from parents that have already imported torch and the stack."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from titancheck.environ import environment
from titancheck.launch.job import Agents, Job, Running
from titancheck.launch.locks import Cancelled
from titancheck.launch.supervisor import GRACE_SECONDS, Supervised
from titancheck.plan.planning import rank_environment
from titancheck.plan.settings import Settings
from titancheck.plan.target import WORKER_ENTRY, Stack, Target
from titancheck.worker import protocol
from titancheck.worker.protocol import CompareExport, Fork, Keep, Oracle, Readiness, Serve
from titancheck.worker.variables import acts_at_import

MOST_IDLE_PARENTS = 6  # each holds about 400 MB
# Even and odd ranks come from parents of their own, so that they disagree on the order of a set.
_HASH_SEEDS = ("1", "2")


class Parent:
    def __init__(
        self, target: Target, stack: Stack, env: Mapping[str, str], cwd: Path, settings: Settings
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="titancheck-"))  # private, and short enough for a socket
        spec = self._folder / "spec.json"
        self.socket, self._ready = self._folder / "socket", protocol.answer_path(spec)
        self.users, self.state = 0, Readiness("it is not ready")
        self._subject, self._env, self._cwd = stack.on(target.backend), {**environment(), **env}, cwd
        self._idle_seconds = 0 if settings.no_cache else settings.keep_warm
        covered = tuple(map(str, stack.sources)) if settings.stack_coverage else ()
        request = Serve(str(self.socket), covered, borrow=bool(self._idle_seconds))
        spec.write_text(protocol.spec_text(self._subject, request), "utf-8")
        self._worker = [target.python, str(WORKER_ENTRY)]
        self._process = Supervised([*self._worker, str(spec)], self._folder / "log", env, cwd)

    def wait_ready(self, cancel: threading.Event, patience: float) -> Readiness:
        for _ in range(int(patience / 0.01)):
            code = self._process.poll()
            if self._ready.exists():
                if self.state.unsafe:
                    self.state = protocol.loads(Readiness, self._ready.read_bytes())
                died = "" if code is None else "the warm parent died"
                return replace(self.state, unsafe=self.state.unsafe or died)
            if code is not None:
                return Readiness(f"importing the stack ended the warm parent with code {code}")
            if cancel.wait(0.01):
                raise Cancelled
        self._process.stop()
        return Readiness(f"importing the stack took over {patience:g} s")

    def leave_a_keeper(self) -> None:
        """For the next command, unless one has served this parent. It is a speed-up, so it may fail."""
        if self.state.unsafe or self.state.to_keep is None or not self._idle_seconds:
            return
        with (
            contextlib.suppress(OSError, subprocess.TimeoutExpired),
            tempfile.TemporaryDirectory(prefix="titancheck-") as folder,
        ):
            spec, nowhere = Path(folder, "spec.json"), subprocess.DEVNULL
            spec.write_text(
                protocol.spec_text(self._subject, Keep(self.state.to_keep, self._idle_seconds)), "utf-8"
            )
            subprocess.run(
                [*self._worker, str(spec)],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                env=self._env,
                cwd=self._cwd,
                start_new_session=True,
                timeout=GRACE_SECONDS,
            )

    def close(self) -> None:
        self._process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)


class Forked:
    """Some ranks of a job under an agent of a warm parent, which stops them when this connection closes."""

    def __init__(self, parent: Parent, job: Job, share: Sequence[int]) -> None:
        self._code: int | None = None
        self._connection = socket.socket(socket.AF_UNIX)
        env = {**job.env, **job.placement}
        request = Fork(
            str(job.spec), job.ranks, tuple(share), job.port, str(job.log), env, str(job.cwd), GRACE_SECONDS
        )
        branch = (
            protocol.FOR_TRANSFORMERS
            if isinstance(protocol.read_spec(job.spec)[1], CompareExport | Oracle)
            else b"-"
        )
        with contextlib.suppress(OSError):  # a dead parent shows in `poll`
            self._connection.connect(str(parent.socket))
            self._connection.sendall(branch + protocol.dumps(request).encode() + b"\n")

    def poll(self) -> int | None:
        if self._code is None:
            try:
                self._code = int(self._connection.recv(16, socket.MSG_DONTWAIT))
            except BlockingIOError:
                pass
            except (OSError, ValueError):
                self._code = 1
        return self._code

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        self.ask_to_stop()
        with self._connection, contextlib.suppress(OSError):
            while self._connection.recv(16):
                pass


class WarmParents:
    """Keeps parents for each stack, working directory and set of variables that act at import."""

    def __init__(self, cancel: threading.Event, settings: Settings) -> None:
        self._cancel, self._settings = cancel, settings
        self._parents: dict[object, Parent] = {}
        self._first: dict[object, Parent] = {}  # of each kind that a keeper serves
        self._lock = threading.Lock()

    def hold(
        self, target: Target, stack: Stack, env: Mapping[str, str], cwd: Path
    ) -> tuple[list[Parent], str]:
        """The parents for these jobs, kept until `release`, and the reason if they cannot fork them."""
        at_import = {name: value for name, value in env.items() if acts_at_import(name)}
        chosen = env.get("PYTHONHASHSEED", environment().get("PYTHONHASHSEED"))
        while True:
            parents = [
                self._parent(target, stack, rank_environment(target) | at_import, cwd, seed)
                for seed in (_HASH_SEEDS if chosen is None else [chosen])
            ]
            states = [parent.wait_ready(self._cancel, self._settings.timeout) for parent in parents]
            read, libraries = states[0].read_at_import, states[0].libraries
            more = at_import | {
                name: value for name, value in env.items() if acts_at_import(name, read, libraries)
            }
            if more == at_import:
                return parents, max(state.unsafe for state in states)
            self.release(parents)
            at_import = more

    def release(self, parents: Sequence[Parent]) -> None:
        with self._lock:
            for parent in parents:
                parent.users -= 1
            idle = [key for key, other in self._parents.items() if not other.users]
            spare = [self._parents.pop(key) for key in idle[:-MOST_IDLE_PARENTS]]
        for other in spare:
            other.close()

    def _parent(self, target: Target, stack: Stack, env: dict[str, str], cwd: Path, seed: str) -> Parent:
        env = env | {"PYTHONHASHSEED": seed}
        key = (target.python, stack.entry, cwd, frozenset(env.items()))
        with self._lock:
            parent = self._parents.pop(key, None) or Parent(target, stack, env, cwd, self._settings)
            self._parents[key] = parent  # the most recently used comes last
            self._first.setdefault((target.python, stack.uses_npu, seed), parent)
            parent.users += 1
        return parent

    def close(self) -> None:
        with ThreadPoolExecutor() as threads:
            ending = [threads.submit(parent.close) for parent in self._parents.values()]
            ending += [threads.submit(parent.leave_a_keeper) for parent in self._first.values()]
        self._parents.clear()
        self._first.clear()
        for one in ending:
            one.result()


class WarmLauncher:
    """The Launcher for the jobs of one set of parents."""

    def __init__(self, warm: WarmParents, parents: Sequence[Parent]) -> None:
        self._warm, self._parents = warm, parents

    def start(self, job: Job) -> Running:
        count = len(self._parents)
        used = enumerate(self._parents[: job.ranks])
        return Agents([Forked(parent, job, range(first, job.ranks, count)) for first, parent in used])

    def close(self) -> None:
        self._warm.release(self._parents)
