"""Runs the failed cases again on the base commit, and marks each with what happened there."""

import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.cases.selection import with_needs
from titancheck.errors import UsageError
from titancheck.files import fresh_folder
from titancheck.plan.config import default_config_path
from titancheck.plan.settings import Settings
from titancheck.plan.target import sources_of
from titancheck.report.model import CaseResult, Results
from titancheck.report.write import write_reports
from titancheck.runner.base import BaseTree, base_tree
from titancheck.runner.checkout import Checkout
from titancheck.runner.session import Session

FOLDER = "on_base"
# What differs between two runs with one cause: ranks, times, addresses, ports, and where files lie.
_INCIDENTAL = re.compile(
    r"\[(?:rank|default)\d+\]:?|\brank[ =]?\d+|\bpid[ =:]+\d+|0x[0-9a-f]+|(?:[\w.-]*/)+|:\d+\b"
    r"|\d{4}-\d\d-\d\d[ T][\d:.,]+|[\d.]+ ?m?s(?:econds)?\b",
    re.IGNORECASE,
)


def mark_failures(
    results: Results,
    suites: Sequence[Suite],
    settings: Settings,
    out: Path,
    base: tuple[Checkout, str],
    say: Callable[[str], None],
) -> Results:
    checkout, commit = base
    known = {case.test_name for suite in suites for case in suite.cases}
    # Each with its launcher, since a cold one shows more.
    failed = {one.name: one.launcher for one in results.cases if one.status == "failed" and one.name in known}
    if not failed:
        return results
    say(f"running on the base, {commit[:12]}: {', '.join(failed)}")
    note = f"the failed cases ran again on {commit[:12]}: see {FOLDER}/"
    there: dict[str, CaseResult] = {}
    try:
        with base_tree(checkout, commit) as tree:
            there = _run(failed, suites, replace(settings, stack_coverage=False), out / FOLDER, tree)
    except UsageError as error:  # the verdicts stand without the comparison
        note = f"the failed cases could not run on {commit[:12]}: {error}"
    cases = (
        replace(case, on_base=compare(case, there.get(case.name))) if case.name in failed else case
        for case in results.cases
    )
    return replace(results, cases=tuple(cases), notes=(*results.notes, note))


def _run(
    failed: Mapping[str, str], suites: Sequence[Suite], settings: Settings, out: Path, tree: BaseTree
) -> dict[str, CaseResult]:
    names = with_needs([case for suite in suites for case in suite.cases], failed)
    # Today's cases and config run over the old stack, so they are looked up before we move.
    wanted = [
        (_moved_case(case, tree), _moved_suite(suite, settings, tree))
        for suite in suites
        for case in suite.cases
        if case.test_name in names
    ]
    started = time.time()
    with tree.entered(), contextlib.closing(Session(settings, fresh_folder(out))) as session:
        for case, suite in wanted:
            session.plan(replace(case, launcher=failed.get(case.test_name) or case.launcher), suite)
        for source in map(Path.resolve, sources_of(session.stacks)):
            if source in tree.checkout.sources:
                raise UsageError(f"that commit has no {source.name}, so today's would be tested again.")
        with ThreadPoolExecutor(settings.jobs or session.engines.pool.capacity) as threads:
            try:
                cases = tuple(threads.map(lambda name: _result(session, name), list(session.plans)))
            finally:
                session.engines.cancel.set()
    ran = Results(FOLDER, session.environment, cases, True, started, time.time() - started)
    write_reports(ran, out, html=False)
    return {case.name: case for case in cases}


def _result(session: Session, name: str) -> CaseResult:
    try:
        session.preflight([session.plans[name]])
    except UsageError as error:  # such as an option that the base does not have yet
        return CaseResult(name, "not_run", reason=str(error))
    return session.execute(session.plans[name])


def _moved_case(case: OverrideDefinitions, tree: BaseTree) -> OverrideDefinitions:
    if "PYTHONPATH" not in case.env_vars:
        return case
    return replace(
        case, env_vars={**case.env_vars, "PYTHONPATH": tree.search_path(case.env_vars["PYTHONPATH"])}
    )


def _moved_suite(suite: Suite, settings: Settings, tree: BaseTree) -> Suite:
    config = suite.base_config or default_config_path(settings, suite.file)
    return replace(
        suite, base_config=config.absolute(), working_dir=tree.moved(suite.working_dir or Path.cwd())
    )


def compare(failed: CaseResult, base: CaseResult | None) -> str:
    """`CaseResult.on_base` for a case that failed, given its result on the base."""
    if base is None or base.status in ("blocked", "not_run"):
        return "unknown"
    if base.status != "failed":
        return "new"
    return "failing" if _cause(failed) == _cause(base) else "failing_differently"


def _cause(result: CaseResult) -> tuple[object, ...]:
    failed = [check for check in result.checks if check.status == "failed"]
    if result.triage and result.triage.cause:
        lines = [result.triage.kind, result.triage.cause]
    else:
        lines = [check.detail.partition("\n")[0] for check in failed] or [result.reason]
    return (
        *(check.name for check in failed),
        *(" ".join(_INCIDENTAL.sub("", line).split()) for line in lines),
    )
