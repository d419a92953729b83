"""Turns pytest's reports into results.json and its views, and has the last word on the exit code."""

import contextlib
import os
import sys
import time
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from titancheck.errors import ExitCode, UsageError, describe_error
from titancheck.pytest_plugin.distributed import ranks_in_session
from titancheck.pytest_plugin.request import (
    RECORDER,
    RESULT,
    RUN,
    as_pytest_error,
    hold_output,
    is_worker,
    request_of,
    say,
)
from titancheck.report import gate
from titancheck.report.clean import clean_text, inert
from titancheck.report.model import CaseResult, Evidence, Results
from titancheck.report.store import case_from_json
from titancheck.report.terminal import summary_lines
from titancheck.report.write import claim, write_reports
from titancheck.runner.scrubbing import scrub

_SAVING_SHARE = 0.05  # the most of a run's time that goes into keeping the results so far
_WORDS = {"known_defect": "KNOWN DEFECT", "not_run": "NOT RUN", "blocked": "BLOCKED", "flaky": "FLAKY"}


def start_recording(config: pytest.Config) -> None:
    other_rank = ranks_in_session() > 1 and os.environ["RANK"] != "0"
    if not (is_worker(config) or other_rank or config.option.collectonly or config.option.help):
        config.pluginmanager.register(Recorder(config), RECORDER)


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._request = config, request_of(config)
        self._cases: dict[str, CaseResult] = {}
        self._early: dict[str, CaseResult] = {}  # by name: ended, and not yet reported by pytest
        self._spent: dict[str, float] = {}  # by each running test, over its phases so far
        self._reported: set[str] = set()
        self._started, self._next_save, self._unsaved = time.time(), 0.0, False
        self._final: Results | None = None
        self._claimed = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        with as_pytest_error():
            hold_output(self._config)
            claim(self._request.out)
            write_reports(self._results(complete=False), self._request.out, html=False)
        self._claimed = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            status = "failed" if report.failed else "not_run"
            self._cases[report.nodeid] = CaseResult(report.nodeid, status, reason=_reason(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties: dict[str, Any] = dict(report.user_properties)
        self._request.findings.take(properties.get(RUN, {}))
        before = self._cases.get(report.nodeid)
        seconds = self._spent.pop(report.nodeid, 0.0) + report.duration
        if report.when != "teardown":
            self._spent[report.nodeid] = seconds
        if report.when == "call" or (not report.passed and not (before and before.status == "failed")):
            result = self._cases[report.nodeid] = _result_of(report, properties, seconds)
            self._early.pop(result.name, None)
            self._reported.add(result.name)
            self._unsaved = True
            self.keep([])

    def keep(self, ended: Iterable[CaseResult]) -> None:
        """Call it now and then while nothing ends, too."""
        new = {case.name: case for case in ended if case.name not in self._reported}
        self._early |= new
        self._unsaved |= bool(new)
        if self._unsaved and time.monotonic() >= self._next_save:
            began = time.thread_time()
            with contextlib.suppress(UsageError):  # a full disk fails the final write, with its message
                write_reports(self._results(complete=False), self._request.out, html=False)
            self._next_save = time.monotonic() + (time.thread_time() - began) / _SAVING_SHARE
            self._unsaved = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._request.findings.take(getattr(node, "workeroutput", {}).get(RUN, {}))

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        status = yield
        result: Any = dict(getattr(report, "user_properties", ())).get(RESULT)
        if report.when == "call" and result and result["status"] in _WORDS:
            return status[0], status[1], _WORDS[result["status"]]
        return status

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._claimed:
            return
        findings, settings = self._request.findings, self._request.settings
        if findings.refusal or findings.our_bug:
            exitstatus = ExitCode.USAGE_ERROR if findings.refusal else ExitCode.INTERNAL_ERROR
        ended = exitstatus in (ExitCode.PASSED, ExitCode.FAILED, ExitCode.NOTHING_SELECTED)
        results = self._results(complete=ended and len(self._cases) >= session.testscollected)
        environment = results.environment or ({} if results.shard else self._environment())
        results = gate.decide(replace(results, environment=environment), settings, findings.by_name)
        if exitstatus == ExitCode.FAILED and gate.is_green(results):
            results = replace(results, problems=("pytest failed outside any test: see its output",))
        if exitstatus in (ExitCode.PASSED, ExitCode.NOTHING_SELECTED):
            exitstatus = gate.exit_code(results)
        try:
            if ended and findings.files + findings.sources:  # cases ran, so this import costs nothing more
                from titancheck.pytest_plugin.scope import conclude

                write_reports(results, self._request.out, html=False)  # kept, should the rest be cut short
                results = conclude(self._request, results, lambda line: say(self._config, line))
            write_reports(results, self._request.out, self._config.getoption("titancheck_html"))
        except (UsageError, OSError) as error:
            findings.refusal = describe_error(error)
            exitstatus = ExitCode.USAGE_ERROR
        session.exitstatus = exitstatus
        self._final = None if exitstatus == ExitCode.USAGE_ERROR else results

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._final:
            terminalreporter.section("titancheck")
            for line in summary_lines(self._final, self._request.out):
                terminalreporter.write_line(line)
            self._final = None

    def pytest_unconfigure(self) -> None:
        if refusal := self._request.findings.refusal:
            print(inert(clean_text(f"error: {refusal}")), file=sys.stderr)
        page = self._config.getoption("htmlpath", None)  # pytest-html's, which holds what plain tests printed
        if page and Path(page).resolve().is_relative_to(self._request.out):
            scrub(Path(page))

    def _results(self, complete: bool) -> Results:
        findings = self._request.findings
        return Results(
            suite=self._request.out.name,
            environment=findings.environment,
            cases=(*self._cases.values(), *self._early.values()),
            complete=complete,
            started=self._started,
            seconds=time.time() - self._started,
            notes=tuple(findings.notes),
            shard=findings.shard,
            planned=tuple(findings.planned),
            spared=tuple(findings.spared),
            left_out=findings.left_out,
        )

    def _environment(self) -> dict[str, Any]:
        """For a session of plain tests, which ran in this interpreter."""
        from titancheck.plan.backend import find_target
        from titancheck.runner.session import describe_environment

        try:
            return describe_environment(find_target(replace(self._request.settings, python=None)))
        except UsageError:  # tests that needed the backend have failed for it
            return {}


def _result_of(report: pytest.TestReport, properties: dict[str, Any], seconds: float) -> CaseResult:
    given = case_from_json(properties[RESULT]) if RESULT in properties else None
    if given and (not report.failed or given.status in ("failed", "flaky", "blocked")):
        return given
    status = {"passed": "passed", "failed": "failed", "skipped": "not_run"}[report.outcome]
    if report.skipped and hasattr(report, "wasxfail"):
        status = "known_defect"
    evidence = Evidence(*(tuple(properties.get(kind, ())) for kind in ("emulated", "converters", "layouts")))
    return CaseResult(report.nodeid, status, seconds, reason=_reason(report), evidence=evidence)


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if report.skipped and isinstance(report.longrepr, tuple) and not hasattr(report, "wasxfail"):
        return report.longrepr[2].removeprefix("Skipped: ")
    return getattr(report, "wasxfail", "").removeprefix("reason: ") if report.skipped else report.longreprtext
