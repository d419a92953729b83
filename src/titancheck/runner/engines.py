"""What all cases of a session share in order to launch: the pool, the cache and the launchers."""

import contextlib
import functools
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from titancheck.launch.cache import Cache
from titancheck.launch.console import Console
from titancheck.launch.job import Job, Launcher
from titancheck.launch.pool import Pool
from titancheck.launch.ports import reserve_ports
from titancheck.launch.warm import WarmLauncher, WarmParents
from titancheck.launch.watch import watch
from titancheck.plan import interpreter
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target
from titancheck.runner.registry import Registry
from titancheck.worker import protocol

T = TypeVar("T")


class Engines:
    def __init__(
        self,
        settings: Settings,
        target: Target,
        registry: Registry,
        cancel: threading.Event | None = None,
        console: Console = Console(),
    ) -> None:
        registry.require_launcher(settings.launcher)
        self.settings, self.target, self.console = settings, target, console
        self.cancel = cancel or threading.Event()
        self.pool = Pool(target.backend, target.devices)
        self.cache = Cache(settings.cache_root, settings.cache_megabytes, not settings.no_cache)
        self.notes: dict[str, None] = {}  # an ordered set
        self._parents = WarmParents(self.cancel, settings)
        self._closing = contextlib.ExitStack()
        self._closing.callback(self._parents.close)
        self._registry = registry
        self._cold = functools.cache(self._build)
        if settings.launcher not in (None, "warm"):
            self._cold(settings.launcher)  # one that cannot work says so before anything starts

    def for_target(self, settings: Settings, target: Target) -> "Engines":
        """Others that are cancelled with these, and that wait for the same devices."""
        other = Engines(settings, target, self._registry, self.cancel, self.console)
        other.notes = self.notes
        other.pool = self.pool if target.backend == self.target.backend else other.pool
        return other

    def close(self) -> None:
        self._closing.close()

    @contextlib.contextmanager
    def launcher(
        self, stack: Stack, env: Mapping[str, str], cwd: Path, wish: str | None = None
    ) -> Iterator[tuple[str, Launcher]]:
        """The launcher for such jobs, and its name. A case's wish yields to any setting but "warm"."""
        name = self.settings.launcher if self.settings.launcher not in (None, "warm") else wish or "warm"
        if name == "warm":
            if self.target.backend != "cpu":
                unsafe = f"importing the stack may start the {self.target.backend} driver"
            elif self.settings.nnodes > 1:
                unsafe = "the ranks are on several nodes"
            else:
                parents, unsafe = self._parents.hold(self.target, stack, env, cwd)
                with contextlib.closing(WarmLauncher(self._parents, parents)) as warm:
                    if not unsafe:
                        yield name, warm
                        return
            self.notes[f"{stack.name} was launched with torchrun, since a fork is unsafe: {unsafe}"] = None
            name = "torchrun"
        yield name, self._cold(name)

    def ask(
        self, stack: Stack, env: Mapping[str, str], cwd: Path, question: protocol.Question, answer: type[T]
    ) -> T:
        """Have the worker answer; in a fork, if there is a warm parent to save the import."""
        with (
            self.launcher(stack, env, cwd) as (name, launcher),
            tempfile.TemporaryDirectory(prefix="titancheck-") as temporary,
        ):
            folder = Path(temporary)
            if name == "warm":
                spec = folder / "spec.json"
                spec.write_text(protocol.spec_text(stack.on(self.target.backend), question), "utf-8")
                with reserve_ports() as (port,):
                    job = Job(self.target, stack, spec, folder, 1, 1, env, {}, port, cwd)
                    limit = self.settings.timeout
                    watch(launcher.start(job), job, folder / "log", limit, limit, self.cancel, local=False)
                if protocol.answer_path(spec).is_file():
                    return protocol.loads(answer, protocol.answer_path(spec).read_bytes())
        # After a failure in the fork too: this way words the error.
        return interpreter.ask_stack(self.target, stack, env, cwd, question, answer)

    def _build(self, name: str) -> Launcher:
        launcher = self._registry.launchers[name](replace(self.settings, backend=self.target.backend))
        self._closing.callback(launcher.close)
        return launcher
