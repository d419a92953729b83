"""Chooses, preflights and runs the session's cases. They run ahead in threads; each item awaits its own."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest

from titancheck.cases.durations import durations_beside, expected_seconds, load_durations, save_durations
from titancheck.cases.loading import Suite, suite_of, validate
from titancheck.cases.selection import excluded, named, with_needs
from titancheck.cases.shard import families
from titancheck.errors import UsageError, describe_error
from titancheck.plan.fingerprint import digest_paths, digest_value
from titancheck.plan.suites import as_asked, their_suite
from titancheck.pytest_plugin.debugging import console_of
from titancheck.pytest_plugin.item import CaseItem
from titancheck.pytest_plugin.request import RECORDER, RUN, hold_output, is_worker, request_of, run_id, say
from titancheck.pytest_plugin.scope import Scope, share
from titancheck.pytest_plugin.unfinished import UnfinishedCases
from titancheck.report.clean import clean_text, inert
from titancheck.report.model import CaseResult
from titancheck.runner.check_errors import OUR_BUG
from titancheck.runner.session import Session

NAME = "titancheck-conductor"
HEARTBEAT_SECONDS = 30
MOST_WARNINGS = 20  # before the run; the summary has them again


def conductor_of(config: pytest.Config) -> "Conductor":
    if not config.pluginmanager.has_plugin(NAME):
        config.pluginmanager.register(Conductor(config), NAME)
    conductor = config.pluginmanager.get_plugin(NAME)
    assert isinstance(conductor, Conductor)
    return conductor


class Conductor:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: Session | None = None
        self._scope: Scope | None = None
        self._refusal: UsageError | None = None
        self._futures: dict[str, Future[CaseResult]] = {}
        self._ended: queue.SimpleQueue[Future[CaseResult]] = queue.SimpleQueue()
        self._made: dict[str, list[pytest.Item]] = {}  # by collector; pytest may drop some before we see them
        self._told = False
        self._expected: dict[str, float] = {}
        self._took: dict[str, float] = {}
        self._closing = contextlib.ExitStack()

    def collect(self, module: pytest.Module) -> list[pytest.Item]:
        try:
            return self.items_of(
                module, suite_of(module.obj, request_of(self._config).flags.get("test_suite"))
            )
        except UsageError as error:
            self._refusal = error  # raised here, it would show as a collection error with a traceback
            return []

    def their_list(self, file: Path, parent: pytest.Collector) -> pytest.Module | None:
        request, conductor = request_of(self._config), self
        if not (suite := their_suite(file, request.settings, request.flags)):
            return None

        class TheirList(pytest.Module):
            def collect(self) -> list[pytest.Item]:
                return conductor.items_of(self, suite)  # type: ignore[arg-type]

            def _getobj(self) -> object:
                return ModuleType(file.stem)

        return TheirList.from_parent(parent, path=file)

    def items_of(self, parent: pytest.Collector, suite: Suite) -> list[pytest.Item]:
        suite = as_asked(suite, request_of(self._config).flags)
        items: list[pytest.Item] = [
            CaseItem.from_parent(parent, case=case, suite=suite, outcome=self._outcome)
            for case in suite.cases
        ]
        self._made[parent.nodeid] = items
        return list(items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        everything = [item for made in self._made.values() for item in made if isinstance(item, CaseItem)]
        yield  # -k, -m and --lf choose first
        try:
            if self._refusal:
                raise self._refusal
            chosen = self._choose(everything, [item for item in items if isinstance(item, CaseItem)])
            items[:] = [*chosen, *(item for item in items if not isinstance(item, CaseItem))]
        except UsageError as error:
            self._refusal = error
        self._refuse(items)

    def _refuse(self, items: list[pytest.Item]) -> None:
        """End the session before anything starts. An xdist worker cannot, and fails its first case."""
        if self._refusal and not is_worker(self._config):
            if not self._config.pluginmanager.has_plugin(RECORDER):
                raise pytest.UsageError(str(self._refusal))
            request_of(self._config).findings.refusal = str(self._refusal)
            items.clear()

    def _choose(self, everything: Sequence[CaseItem], kept: Sequence[CaseItem]) -> list[CaseItem]:
        request = request_of(self._config)
        cases = [item.case for item in everything]
        validate(cases)  # names must differ between files too
        asked = named(cases, request.flags.get("test_name"))
        due = set(asked or (item.name for item in everything)) - excluded(cases, request.flags.get("exclude"))
        again = UnfinishedCases(request.out).names() if self._config.getoption("lf", False) else set()
        names = with_needs(cases, due & {*(item.name for item in kept), *again})
        request.findings.left_out = len(due - names)
        request.findings.planned = [item.name for item in everything if item.name in names]
        request.findings.by_name = [name for name in asked if name in due]
        chosen = share(request, [item for item in everything if item.name in names])
        if is_worker(self._config):  # an empty shard has no item to carry this
            self._config.workeroutput[RUN] = request.findings.as_table()  # type: ignore[attr-defined]
        self._config.hook.pytest_deselected(items=list(set(kept) - set(chosen)))
        self._expected = expected_seconds(cases, self._durations(everything))
        # xdist demands one order on all workers, and the history may change between their reads.
        if is_worker(self._config):
            return chosen
        # The longest first. Cases that are tied by needs stay in the order in which they were written.
        tied = [(family, sum(self._expected[name] for name in family)) for family in families(cases)]
        seconds = {name: total for family, total in tied for name in family}
        return sorted(chosen, key=lambda item: -seconds[item.name])

    def _durations(self, items: Sequence[CaseItem]) -> dict[str, float]:
        known: dict[str, float] = {}
        for file in {item.suite.file for item in items if item.suite.file}:
            known |= load_durations(durations_beside(file))
        with contextlib.suppress(UsageError):  # a damaged history only costs the order
            known |= load_durations(self._history)
        return known

    @property
    def _history(self) -> Path:
        place = digest_value([str(self._config.invocation_params.dir), self._config.args])
        return request_of(self._config).settings.cache_root / "durations" / f"{place[:16]}.json"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        items = [item for item in session.items if isinstance(item, CaseItem)]
        with self._closing:
            if items and not (self._refusal or self._config.option.collectonly or session.testsfailed):
                try:
                    self._begin(items)
                except (UsageError, OSError) as error:
                    self._refusal = UsageError(describe_error(error))
                self._refuse(session.items)
            return (yield)

    def _begin(self, items: Sequence[CaseItem]) -> None:
        request = request_of(self._config)
        if not self._config.getoption("titancheck_out"):  # else the recorder has
            hold_output(self._config)
        UnfinishedCases(request.out).add(item.name for item in items)
        if threading.current_thread() is threading.main_thread():
            self._closing.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
        session = self._session = Session(
            request.settings,
            request.out,
            request.flags.get("mode", "suite"),
            run_id(self._config),
            console_of(self._config),
        )
        self._closing.callback(session.close)
        for item in items:
            session.plan(item.case, item.suite)
        files = {*(item.suite.file for item in items), *(plan.config_path for plan in session.plans.values())}
        digests = {file.name: digest_paths([file]) for file in files if file}
        request.findings.environment = {**session.environment, "files": digests}
        say(self._config, f"backend: {session.target.backend} ({session.target.backend_reason})")
        self._scope = Scope(request, session, items, lambda line: say(self._config, line))
        session.choose_who_unloads()
        plans = list(session.plans.values())
        for warning in session.preflight(plans)[:MOST_WARNINGS]:
            say(self._config, inert(clean_text(f"warning: {warning}")))
        self._closing.callback(self._remember_durations)
        if is_worker(self._config):
            return
        watched = session.engines.console.post_mortem or session.engines.console.echo
        threads = ThreadPoolExecutor(
            request.settings.jobs or (1 if watched else session.engines.pool.default_jobs)
        )
        self._closing.callback(threads.shutdown, cancel_futures=True)
        self._closing.callback(session.engines.cancel.set)
        self._futures = {
            plan.name: threads.submit(session.execute, plan, self._expected[plan.name]) for plan in plans
        }
        for future in self._futures.values():
            future.add_done_callback(self._ended.put)

    def _outcome(self, item: CaseItem) -> CaseResult:
        findings = request_of(self._config).findings
        try:
            if self._refusal:
                raise self._refusal
            result = self._await(item)
            findings.our_bug |= any(one.data.get(OUR_BUG) for one in result.checks)
        except (UsageError, OSError) as error:
            findings.refusal = describe_error(error)
            item.session.shouldstop = "bad usage"
            raise pytest.fail.Exception(f"error: {findings.refusal}", pytrace=False) from None
        except Exception:
            findings.our_bug = True
            raise
        finally:
            if self._session:
                findings.add_notes(self._session.engines.notes)
            if is_worker(self._config):
                later = {"notes": findings.notes, "refusal": findings.refusal, "our_bug": findings.our_bug}
                item.user_properties.append((RUN, later if self._told else findings.as_table()))
                self._told = True
        assert self._scope
        self._scope.record(item.name, result)
        if result.status not in ("failed", "blocked"):
            UnfinishedCases(request_of(self._config).out).remove(item.name)
        if result.seconds:
            self._took[item.name] = result.seconds
        return result

    def _await(self, item: CaseItem) -> CaseResult:
        assert self._session
        if item.name not in self._futures:
            return self._session.execute(self._session.plans[item.name], self._expected[item.name])
        awaited, beat = self._futures[item.name], time.monotonic() + HEARTBEAT_SECONDS
        recorder = self._config.pluginmanager.get_plugin(RECORDER)
        while not awaited.done():
            try:
                ended = [self._ended.get(timeout=1)]
            except queue.Empty:
                ended = []
            if recorder:  # items take turns, so an interrupt would lose the cases that ended out of turn
                recorder.keep([one.result() for one in ended if not (one.cancelled() or one.exception())])
            if any(trial.paused for trial in list(self._session.active.values())):
                beat = time.monotonic() + HEARTBEAT_SECONDS
            if time.monotonic() > beat:
                say(self._config, inert(clean_text(f"still running: {'; '.join(self._session.doing())}")))
                beat = time.monotonic() + HEARTBEAT_SECONDS
        return awaited.result()

    def _remember_durations(self) -> None:
        with contextlib.suppress(UsageError, OSError):  # a hint for the next run's order, and no more
            save_durations(self._history, self._took)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt("SIGTERM")
