"""Keeps the ranks of `torchrun -m pytest` in step: one outcome a test, one terminal, one set of reports.

Each phase of a test is a turn, at whose end every rank posts its outcome and adopts the gravest. A rank that
waits in a collective for a failed one cannot be woken, so a thread reports for it and ends the run.
"""

import contextlib
import hashlib
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any, Literal, NoReturn

import pytest
from _pytest.config import create_terminal_writer

from titancheck.pytest_plugin.distributed_board import Board
from titancheck.pytest_plugin.distributed_outcomes import (
    SILENT,
    STUCK,
    Outcome,
    bare_report,
    outcome_of,
    rewrite,
)

GRACE = 12.0  # seconds that the other ranks get to finish a phase in which one has failed
LAST_WORDS = 3.0  # seconds more for stuck ranks to say where they are
REPORTING = 10.0  # seconds for writing the reports after that
_REPORTED = "reported"
_FILE_OPTIONS = ("xmlpath", "htmlpath", "report_log", "log_file", "basetemp")


class Lockstep:
    board: Board

    def __init__(self, config: pytest.Config, rank: int, size: int, patience: float) -> None:
        self.config, self.rank, self.size, self.patience = config, rank, size, patience
        self._turn = 0
        self._item: pytest.Item | None = None
        self._when: Literal["setup", "call", "teardown"] = "setup"
        self._phase_runs = False
        self._subtests: list[Outcome] | None = None  # a list while the test's body runs
        self._failed_subtest: Outcome | None = None
        self._terminated = False
        self._reporting = threading.RLock()  # whoever holds it may use pytest's hooks
        self._over = threading.Event()
        if rank:
            for option in _FILE_OPTIONS:
                setattr(config.option, option, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not self.rank:
            return
        if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
            nowhere = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115 - used until exit
            terminal._tw = create_terminal_writer(self.config, nowhere)
        if cache := getattr(self.config, "cache", None):
            cache.set = lambda key, value: None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # Not earlier: a conftest.py may have to prepare the process before torch is imported.
        self.board = Board(self.rank, self.size, self.patience, may_host=True)
        tests = "\n".join(item.nodeid for item in session.items).encode(errors="replace")
        found = f"{len(session.items)} tests ({hashlib.sha256(tests).hexdigest()[:8]})"
        outcomes = self._exchange(self.board, Outcome("passed", f"{found}, {session.testsfailed} errors"))
        self._turn += 1
        if len({outcome.summary for outcome in outcomes.values()}) > 1:
            lists = "; ".join(f"rank {rank}: {outcome.summary}" for rank, outcome in outcomes.items())
            raise session.Interrupted(f"the ranks collected different tests, or in another order. {lists}")
        with self._watched():
            return (yield)

    def pytest_runtest_logstart(self) -> None:
        self._begin("setup")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._item = item
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        self._begin("call")
        self._subtests = []
        try:
            return (yield)
        finally:
            self._failed_subtest = next((sub for sub in self._subtests if sub.status == "failed"), None)
            self._subtests = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, Any]:
        self._begin("teardown")
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        own = outcome_of(report, call)
        if self._subtests is not None:  # ranks may differ in their subtests, so these are no turns
            self._subtests.append(own)
            return report
        if not report.failed and self._failed_subtest:
            own = self._failed_subtest
        self._failed_subtest = None
        with self._reporting:
            self._phase_runs = False
            self._adopt(self.board, report, self._exchange(self.board, own))
            self._turn += 1
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if hasattr(self, "board"):
            self._leave(self.board, self.patience)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if hasattr(self, "board"):
            self.board.post(self._turn, Outcome(SILENT, f"left the session: {excinfo.exconly()}"))

    def _begin(self, when: Literal["setup", "call", "teardown"]) -> None:
        self._when, self._phase_runs = when, True

    def _exchange(self, board: Board, own: Outcome, wait: float | None = None) -> dict[int, Outcome]:
        board.post(self._turn, own)
        deadline, pause = time.monotonic() + (wait or self.patience + 2 * LAST_WORDS), 0.0005
        while not board.complete(self._turn) and time.monotonic() < deadline:
            if self._terminated:
                deadline = min(deadline, time.monotonic() + LAST_WORDS)
            elif board.troubled(self._turn):
                deadline = min(deadline, time.monotonic() + GRACE + LAST_WORDS)
            elif not wait and time.monotonic() > deadline - 2 * LAST_WORDS:
                board.flag(f"{self._turn}/overdue")
            time.sleep(pause := min(pause * 1.5, 0.05))
        return board.read(self._turn)

    def _adopt(self, board: Board, report: pytest.TestReport, outcomes: dict[int, Outcome]) -> None:
        rewrite(report, outcomes, self.rank)
        if self._terminated or any(outcome.status in (STUCK, SILENT) for outcome in outcomes.values()):
            self._end(board, report)

    @contextlib.contextmanager
    def _watched(self) -> Generator[None]:
        # When a rank dies torchrun terminates the rest. A Python handler would wait for the collective to
        # return, so the signal's number reaches the thread through a socket.
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        handler = signal.signal(signal.SIGTERM, lambda number, frame: None)
        previous = signal.set_wakeup_fd(wakeup.fileno())
        watcher = threading.Thread(target=self._watch, args=(signals,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            self._over.set()
            signal.set_wakeup_fd(previous)
            signal.signal(signal.SIGTERM, handler)
            wakeup.close()
            watcher.join()
            signals.close()

    def _watch(self, signals: socket.socket) -> None:
        board = Board(self.rank, self.size, self.patience)
        troubled_since: dict[int, float] = {}
        while not self._over.is_set():
            if select.select([signals], [], [], 0.25)[0] and signal.SIGTERM in signals.recv(64):
                self._terminated = True
            turn = self._turn
            if board.troubled(turn):
                troubled_since.setdefault(turn, time.monotonic())
            if self._terminated:
                why = "was terminated"
            elif time.monotonic() - troubled_since.get(turn, float("inf")) > GRACE:
                why = f"was still running {GRACE:.0f} s after another rank had given up"
            elif board.flagged(f"{turn}/overdue"):
                why = f"was still running {self.patience:.0f} s after another rank had finished"
            else:
                continue
            if self._reporting.acquire(blocking=False):
                if self._phase_runs and turn == self._turn:
                    self._give_up(board, why)
                self._reporting.release()

    def _give_up(self, board: Board, why: str) -> None:
        assert self._item
        own = Outcome(STUCK, why, f"{why}, at:\n{_main_stack(self._item.path)}")
        report = pytest.TestReport(
            self._item.nodeid, self._item.location, {}, "failed", own.detail, self._when
        )
        self._adopt(board, report, self._exchange(board, own, LAST_WORDS))

    def _end(self, board: Board, report: pytest.TestReport) -> NoReturn:
        """Report, then exit at once: the process group is beyond repair, and teardown might wait on it."""
        threading.Timer(REPORTING, os._exit, [1]).start()
        try:
            if not self.rank:
                self._report_the_end(report)
        except BaseException:
            traceback.print_exc()
        self._leave(board, REPORTING)
        os._exit(1)

    def _report_the_end(self, report: pytest.TestReport) -> None:
        assert self._item
        hook, session = self.config.hook, self._item.session
        if capture := self.config.pluginmanager.get_plugin("capturemanager"):
            capture.suspend(in_=True)
        if not report.failed:
            report.outcome, report.longrepr = "failed", "the run was terminated"
        reports = [report] if report.when == "teardown" else [report, bare_report(self._item, "teardown")]
        reason = f"the run ended at {self._item.name}, with ranks out of step"
        for item in session.items[session.items.index(self._item) + 1 :]:
            reports += [bare_report(item, "setup", reason), bare_report(item, "teardown")]
        for each in reports:
            hook.pytest_runtest_logreport(report=each)
        session._setupstate.stack.clear()
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
        hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)

    def _leave(self, board: Board, wait: float) -> None:
        """torchrun ends every rank when one exits with a failure, so none goes before the reports are out."""
        sys.stdout.flush()
        sys.stderr.flush()
        deadline = time.monotonic() + wait
        with contextlib.suppress(RuntimeError):  # the store has gone with rank 0, which hosted it
            if not self.rank:
                board.flag(_REPORTED)
            while not board.flagged(_REPORTED) and time.monotonic() < deadline:
                time.sleep(0.05)


def _main_stack(test_file: Path) -> str:
    frames = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
    first = next((index for index, frame in enumerate(frames) if frame.filename == str(test_file)), -8)
    return "".join(traceback.format_list(frames[first:]))
