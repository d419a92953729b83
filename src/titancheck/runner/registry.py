"""The checks and launchers that can be named, and the hook through which a project adds its own."""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from titancheck.cases.definition import ALL_CHECKS, CHANGE_CHECKS, DEFAULT_CHECKS
from titancheck.cases.loading import import_file, users_code
from titancheck.checks import (
    baseline,
    changes,
    cost,
    data,
    effects,
    export,
    init,
    metrics,
    oracle,
    parity,
    replicas,
    resume,
    unchanged,
    upgrade,
)
from titancheck.checks.trial import Check
from titancheck.errors import UsageError, did_you_mean
from titancheck.launch.job import Launcher
from titancheck.launch.slurm import SlurmLauncher
from titancheck.launch.ssh import SshLauncher
from titancheck.launch.torchrun import TorchrunLauncher
from titancheck.plan.settings import Settings
from titancheck.worker.protocol import ADDED_OPERATORS, check_probe_names

HOOK = "titancheck_register"
_BUILT_IN = (  # in the order in which they run
    *(parity, oracle, replicas, data, metrics, effects, init),
    *(resume, export, baseline, unchanged, upgrade, cost),
)
_RESERVED = ("completes", ALL_CHECKS, DEFAULT_CHECKS, CHANGE_CHECKS)


class Registry:
    """What a plugin's `titancheck_register(registry)` is given."""

    def __init__(self, settings: Settings) -> None:
        self.checks = {module.CHECK.name: module.CHECK for module in _BUILT_IN}
        self.launchers: dict[str, Callable[[Settings], Launcher]] = {
            "torchrun": lambda _: TorchrunLauncher(),
            "slurm": SlurmLauncher,
            "ssh": SshLauncher,
        }
        self._has_other_side = settings.has_other_side
        self.signatures = list(settings.signatures)
        self._operators: list[Path] = []
        for plugin in settings.plugins:
            try:
                module = (
                    import_file(Path(plugin)) if plugin.endswith(".py") else importlib.import_module(plugin)
                )
            except UsageError:
                raise
            except Exception as error:
                raise UsageError(
                    f"cannot import the plugin '{plugin}': {error}. Name a module or a .py file."
                ) from None
            if not hasattr(module, HOOK):
                raise UsageError(f"the plugin '{plugin}' has no {HOOK}(registry). Define it.")
            users_code(Path(module.__file__ or plugin), functools.partial(getattr(module, HOOK), self))

    def add_check(self, check: Check) -> None:
        if check.name in (*self.checks, *_RESERVED):
            raise UsageError(f"a check named '{check.name}' exists already. Give yours another name.")
        try:
            check_probe_names(check.probes)
        except ValueError as error:
            raise UsageError(f"check '{check.name}': {error}") from None
        self.checks[check.name] = check

    def add_launcher(self, name: str, build: Callable[[Settings], Launcher]) -> None:
        if name in (*self.launchers, "warm"):
            raise UsageError(f"a launcher named '{name}' exists already. Give yours another name.")
        self.launchers[name] = build

    def add_signatures(self, path: Path) -> None:
        self.signatures.append(path)

    def add_operators(self, path: Path) -> None:
        if not Path(path).is_file():
            raise UsageError(f"no file of operators at {path}. Check the path.")
        self._operators.append(Path(path).absolute())

    def operators_variable(self) -> dict[str, str]:
        """How a rank learns of them."""
        return {ADDED_OPERATORS: os.pathsep.join(map(str, self._operators))} if self._operators else {}

    def checks_named(self, names: Sequence[str]) -> list[Check]:
        """Those that follow `completes`, which every case gets."""
        known = [*self.checks, *_RESERVED]
        for name in names:
            if name not in known:
                raise UsageError(f"unknown check '{name}'. {did_you_mean(name, known)}")
        wanted = set(names)
        for name, check in self.checks.items():
            if name in changes.CHECKS:
                if self._has_other_side and wanted & {ALL_CHECKS, CHANGE_CHECKS}:
                    wanted.add(name)
            elif ALL_CHECKS in names or (DEFAULT_CHECKS in names and check.by_default):
                wanted.add(name)
        return [check for name, check in self.checks.items() if name in wanted]

    def require_launcher(self, name: str | None) -> None:
        if name not in (None, "warm", *self.launchers):
            raise UsageError(
                f"unknown launcher '{name}'. {did_you_mean(str(name), ['warm', *self.launchers])}"
            )
