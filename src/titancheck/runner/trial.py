"""One attempt at one case: its own launches, and those that its checks ask for."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from titancheck.cases.theirs import NO_CONFIG
from titancheck.checks.completes import find_flaw
from titancheck.checks.defects import Defect, matching
from titancheck.checks.trial import Blocked, ChangedLines, LaunchFailed, Variant
from titancheck.errors import UsageError
from titancheck.launch import host
from titancheck.launch.console import Console
from titancheck.launch.job import Job
from titancheck.launch.locks import Waiter
from titancheck.launch.nodes import remote_lease
from titancheck.launch.pool import Lease, Pool
from titancheck.launch.records import Records, read_records
from titancheck.launch.watch import is_paused, watch
from titancheck.plan import memory
from titancheck.plan.backend import REMOTE_LAUNCHERS
from titancheck.plan.fingerprint import Fingerprint
from titancheck.plan.planning import Plan, rank_environment
from titancheck.plan.target import Target
from titancheck.plan.visibility import only_devices
from titancheck.report.model import Span
from titancheck.runner import inputs
from titancheck.runner.engines import Engines
from titancheck.runner.other_side import OtherSide
from titancheck.runner.repro import Replay
from titancheck.worker.protocol import (
    DEBUGGED,
    Built,
    Question,
    Resolved,
    Start,
    Train,
    Weight,
    dumps,
    loads,
    spec_text,
)
from titancheck.worker.redact import redact

T = TypeVar("T")
_NAMING = ("module", "config", "model.name", "model.flavor")


def require_probes(records: Records, probes: Collection[str] | None = None) -> None:
    """Raises Blocked if the trainer lacks what one of these needs; by default, any that was asked for."""
    for built in (one for rank in records.ranks for one in rank.all(Built)):
        for probe, why in built.lacking.items():
            if probes is None or probe in probes:
                raise Blocked(why)


class CaseTrial:
    """The runner's side of `checks.trial.Trial`."""

    def __init__(
        self,
        plan: Plan,
        engines: Engines,
        defects: Iterable[Defect],
        mode: str,
        priority: float,
        since: float,
        other: OtherSide | None = None,
    ) -> None:
        assert plan.stack
        self.plan, self.settings, self.mode = plan, engines.settings, mode
        self.runs: list[Records] = []
        self.launches: list[Records] = []
        self.spans: list[Span] = []
        self.launcher = self.doing = ""
        self.replays: list[Replay] = []  # this side's, in the order in which checks asked for them
        self._replays: dict[str, Replay] = {}  # by label
        self._variants: dict[str, Variant] = {}  # by label
        self._running: Path | None = None
        self.log = plan.folder / "test.log"
        self._stack, self._engines, self._defects = plan.stack, engines, list(defects)
        self._priority, self._since = priority, since
        self._other = other
        self._there: Plan | None
        self._there, self.other_side = other.plan(plan) if other else (None, "")
        self._done: list[tuple[Variant, Records | Blocked | LaunchFailed]] = []
        self._timeout = self._time_left = plan.case.timeout or engines.settings.timeout

    @property
    def paused(self) -> bool:
        return self._running is not None and is_paused(self._running)

    def run_own(self, probes: Collection[str], watched: Sequence[Collection[str]]) -> None:
        """The case's runs as written, up to the first that does not complete. `watched` is by run."""
        for run in range(len(self.plan.runs)):
            variant = Variant(f"run {run + 1}", run, probes=probes, watched=watched[run])
            self.runs.append(
                self._launch(variant, self.folder_for(variant.label), self.plan.folder / "dump", own=True)
            )
            if find_flaw(self.runs[-1]):
                return

    def check_collectives(self, failed: Records) -> Records | None:
        """That launch again, with torch comparing each collective between the ranks. It must start afresh."""
        variant = self._variants[failed.label]
        start = failed.ranks[0].last(Start)
        if variant.elsewhere or not start or start.step:
            return None
        variant = replace(
            variant, label=f"{variant.label} with collectives compared", compare_collectives=True
        )
        folder = self.folder_for(variant.label)
        return self._launch(variant, folder, self.dump_for(folder.name), own=False)

    def launch(self, variant: Variant) -> Records:
        outcome = next((outcome for earlier, outcome in self._done if earlier == variant), None)
        if outcome is None:
            try:
                outcome = self._launch_for_a_check(variant)
            except (Blocked, LaunchFailed) as failure:
                outcome = failure
            self._done.append((variant, outcome))
        if replay := self._replays.get(_label(variant)):
            self.replays.append(replay)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _launch_for_a_check(self, variant: Variant) -> Records:
        variant = replace(
            variant, intents=replace(variant.intents, settings={**variant.intents.settings, **variant.set})
        )
        folder, own = self.folder_for(_label(variant)), self.runs[variant.run]
        dump = folder / "dump" if variant.elsewhere else self.dump_for(variant.dump or folder.name)

        def compute() -> None:
            if not variant.elsewhere:
                ranks = variant.ranks or self.plan.case.ngpu
                self._replays[variant.label] = Replay(folder, dump, ranks, variant.env, dump.exists())
            records = self._launch(variant, folder, dump, own=False)
            for intent, why in records.resolved.unapplied.items() if records.resolved else ():
                raise Blocked(f"the intent '{intent}' of the run '{records.label}' was not applied: {why}")
            require_probes(records)
            if flaw := find_flaw(records, variant.stop_after):
                raise LaunchFailed(records, flaw.text)

        if not (
            (variant.cached or variant.elsewhere) and self._from_the_cache(variant, own, folder, compute)
        ):
            compute()
        return read_records(_label(variant), folder, variant.ranks or self.plan.case.ngpu)

    def _from_the_cache(
        self, variant: Variant, own: Records, folder: Path, compute: Callable[[], None]
    ) -> bool:
        """Fills `folder` from the cache or for it. False if no key can be trusted."""
        plan, _, since = self._side(variant)
        if variant.elsewhere:
            assert plan.stack
            now, sources = inputs.of_other_side(plan, self.plan, own, variant), list(plan.stack.sources)
        else:
            now = inputs.of_reference(plan, own, variant, since)
            sources = list(map(Path, own.ranks[0].the(Resolved).sources))
        if now.unsure:
            return False

        def compute_and_describe(_: Path) -> bool:
            compute()
            whole = inputs.with_launches(now, plan, [folder], sources, since)
            (folder / "fingerprint.json").write_text(dumps(whole), "utf-8")
            return not (whole.unsure or (folder / DEBUGGED).exists())  # a person may have changed anything

        def is_current(kept: Path) -> bool:
            return not loads(Fingerprint, (kept / "fingerprint.json").read_bytes()).difference(now, plan.cwd)

        # Without the reference's lines, --changed-since would miss what only it executes.
        key = (
            f"{now.key} with coverage" if self.settings.stack_coverage and not variant.elsewhere else now.key
        )
        waiter = self._waiter(_label(variant), "the same launch, which is being run by")
        if self._engines.cache.fetch(
            key, folder, compute_and_describe, self._engines.cancel, is_current, waiter
        ):
            self.say(f"{_label(variant)}: from the cache")
        return True

    def _waiter(self, label: str, what: str) -> Waiter:
        def tell(holders: str) -> None:
            self.doing = f"{label} waits for {what} {holders.replace(f' of process {os.getpid()}', '')}"

        return Waiter(f"{self.plan.name} ({label})", tell)

    def _side(self, variant: Variant) -> tuple[Plan, Engines, float]:
        """With the moment from which its code must stay as it is."""
        if not variant.elsewhere:
            return self.plan, self._engines, self._since
        assert self._other and self._there
        return self._there, self._other.engines, self._other.since

    def dump_for(self, name: str) -> Path:
        return self.plan.folder / "runs" / f"{name}.dump"

    def changed_lines(self) -> dict[Path, ChangedLines]:
        return self._other.changed_lines(self.plan) if self._other else {}

    def ask(self, question: Question, answer: type[T]) -> T:
        self.doing = "transformers"
        return self._engines.ask(self._stack, self.plan.env, self.plan.cwd, question, answer)

    def defects(self, run: int) -> list[Defect]:
        target, records = self.plan.target, self.runs[run]
        versions = {name: one for name, one in target.versions.items() if name in self._stack.package_names}
        built = records.ranks[0].last(Built)
        sources = list(map(Path, records.resolved.sources)) if records.resolved else self._stack.sources
        facts = {
            **records.config,
            **(built.layout if built else {}),
            "backend": target.backend,
            "uses_npu": self._stack.uses_npu,
            "ranks": len(records.ranks),
        }
        return matching(
            self._defects, versions, sources, facts | {"torch": versions.get("torch", "").partition("+")[0]}
        )

    def say(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8", errors="replace") as log:
            log.writelines(f"[titancheck] {line}\n" for line in redact(text).splitlines())

    def folder_for(self, label: str) -> Path:
        folder = self.plan.folder / "runs" / label.replace("'s ", " ").replace(" ", "-")
        folder.mkdir(parents=True)
        return folder

    def _launch(self, variant: Variant, folder: Path, dump: Path, own: bool) -> Records:
        (plan, engines, _), label = self._side(variant), _label(variant)
        assert plan.stack
        self._variants[label] = variant
        ranks, variables = variant.ranks or plan.case.ngpu, {**plan.env, **variant.env}
        nnodes = self.settings.nnodes if ranks % self.settings.nnodes == 0 else 1
        env, spec = rank_environment(plan.target, nnodes) | variables, folder / "spec.json"
        chosen = engines.launcher(plan.stack, variables, plan.cwd, plan.launcher if own else None)
        self.doing = f"{label} waits for {plan.stack.name} to be imported"
        with chosen as (name, launcher), self._lease(name, ranks, engines, label) as lease:
            local = nnodes == 1 and name in ("warm", "torchrun")
            room = None if name in REMOTE_LAUNCHERS else _room(plan.target, ranks, lease)
            console = engines.console if name not in REMOTE_LAUNCHERS else Console(echo=engines.console.echo)
            request = replace(
                self._request(variant, folder, dump, name),
                terminal=console.terminal,
                post_mortem=console.post_mortem,
                most_bytes=room,
                unload=own and plan.unloads,
            )
            spec.write_text(spec_text(plan.stack.on(plan.target.backend), request), "utf-8")
            job = Job(
                plan.target, plan.stack, spec, folder, ranks, nnodes, env, lease.env, lease.port, plan.cwd
            )
            self.say(f"{label}: {ranks} {'ranks' if ranks > 1 else 'rank'}, launcher {name}")
            self.doing, self._running, began = label, folder, time.time()
            limits = (self._time_left if own else self._timeout, self.settings.hang_timeout)
            code, stopped, seconds = watch(
                launcher.start(job),
                job,
                self.log,
                *limits,
                engines.cancel,
                local,
                name == "torchrun",
                console,
            )
        if own:
            self._time_left, self.launcher = self._time_left - seconds, name
        below_out = folder.relative_to(plan.folder.parent)
        logs = tuple(str(below_out / f"rank{rank}.log") for rank in range(ranks))
        self.spans.append(Span(label, began, time.time(), lease.devices, logs, socket.gethostname()))
        self.launches.append(read_records(label, folder, ranks, code, stopped))
        for weight in (one for rank in self.launches[-1].ranks for one in rank.all(Weight)):
            raise UsageError(
                f"case '{plan.name}', {label}: {memory.too_large(weight, room or 0, plan.target)}"
            )
        return self.launches[-1]

    @contextlib.contextmanager
    def _lease(self, launcher: str, ranks: int, engines: Engines, label: str) -> Iterator[Lease]:
        backend, devices = engines.target.backend, self.plan.devices
        placed = bool(devices) and backend != "cpu"  # by a scenario
        pool = Pool(backend, devices) if placed else engines.pool
        waiter = self._waiter(label, f"{'cores or memory' if backend == 'cpu' else 'devices'}, held by")
        if launcher in REMOTE_LAUNCHERS:
            leasing = remote_lease()
        else:
            cancel = self._engines.cancel
            leasing = pool.lease(ranks, self._priority, cancel, waiter=waiter, variables=self.plan.env)
        with leasing as lease:
            in_order = only_devices(backend, devices) if placed and ranks == len(devices) else {}
            yield replace(lease, env={**lease.env, **in_order})

    def _request(self, variant: Variant, folder: Path, dump: Path, launcher: str) -> Train:
        (plan, engines, _), argv, intents = self._side(variant), self.plan.argv(variant.run), variant.intents
        assert plan.stack
        if plan.stack.name != self._stack.name:  # it would refuse the keys that only this stack has
            config = self.runs[variant.run].config
            named = [f"--{key}={config[key]}" for key in _NAMING if key in config]
            argv, intents = ["--job.config_file", str(NO_CONFIG), *named], replace(intents, like=dict(config))
        source = plan.source([*argv, "--job.dump_folder", str(dump)], intents)
        if dump != self.plan.folder / "dump":  # a check's launch keeps out of the case's own folders too
            source = replace(source, out="")
        try:
            return Train(
                source,
                records=str(folder),
                probes=tuple(sorted(variant.probes)),
                parity=variant.parity,
                nudge=variant.nudge,
                stop_after=variant.stop_after,
                lines=dict(variant.lines),
                epoch=variant.epoch,
                held=variant.held,
                watched=tuple(variant.watched),
                compare_collectives=variant.compare_collectives,
                keep_buffers=variant.keep_buffers,
                cut_idle=launcher == "warm",
                coverage=tuple(map(str, plan.stack.sources))
                if engines.settings.stack_coverage and not variant.lines
                else (),
            )
        except ValueError as error:
            raise UsageError(f"the run '{variant.label}': {error}") from None


def _room(target: Target, ranks: int, lease: Lease) -> int | None:
    if target.backend == "cpu":
        return (host.usable_megabytes() << 20) // ranks
    return memory.smallest_device(target, lease.devices)


def _label(variant: Variant) -> str:
    return f"other side's {variant.label}" if variant.elsewhere else variant.label
