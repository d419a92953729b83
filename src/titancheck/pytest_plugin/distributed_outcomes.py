"""How a phase of a test ended on each rank, and the one report that stands for them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pytest

from titancheck.wording import ranks_named

# Beside pytest's passed, failed and skipped: the rank has not finished the phase, or is gone.
STUCK, SILENT = "stuck", "silent"
_GRAVITY = (SILENT, "failed", STUCK, "skipped", "passed")


@dataclass(frozen=True)
class Outcome:
    status: str
    summary: str = ""
    detail: str = ""
    xfail: str | None = None
    properties: list[Any] = field(default_factory=list)
    order: int = 0  # of posting: the first to fail is the likeliest cause


def merge(outcomes: Mapping[int, Outcome]) -> Outcome:
    """One outcome for all ranks: the gravest, with each distinct fault once, and the first of them on top."""
    ranked = sorted(outcomes, key=lambda rank: (_GRAVITY.index(outcomes[rank].status), outcomes[rank].order))
    first = outcomes[ranked[0]]
    if first.status == "passed":
        return first
    groups: dict[str, list[int]] = {}
    for rank in ranked:
        if outcomes[rank].status != "passed":
            groups.setdefault(outcomes[rank].summary, []).append(rank)
    everyone = len(groups[first.summary]) == len(outcomes)
    if first.status == "skipped" and everyone:
        return first
    summary = f"{ranks_named(sorted(groups[first.summary]))}: {first.summary}"
    parts = [
        f"--- {ranks_named(sorted(ranks))} ---\n{outcomes[ranks[0]].detail or text}"
        for text, ranks in groups.items()
    ]
    if first.status == "skipped":
        return Outcome("skipped", summary, xfail=first.xfail)
    return Outcome("failed", summary, "\n\n".join([summary, *parts]))


def rewrite(report: pytest.TestReport, outcomes: Mapping[int, Outcome], own_rank: int) -> None:
    """Make this rank's report speak for every rank."""
    merged, own = merge(outcomes), outcomes[own_rank]
    known = list(own.properties)
    for name, value in (pair for outcome in outcomes.values() for pair in outcome.properties):
        if [name, value] not in known:
            known.append([name, value])
            report.user_properties.append((name, value))
    if merged.status == "failed":
        report.outcome, report.longrepr = "failed", merged.detail
        report.sections = []  # the detail has each rank's own
        vars(report).pop("wasxfail", None)
    elif merged.status == "skipped" and merged.summary != own.summary:
        report.outcome, report.longrepr = "skipped", _skip(report.location, merged.summary)
        if merged.xfail is not None:
            report.wasxfail = merged.xfail


def outcome_of(report: pytest.TestReport, call: pytest.CallInfo[None]) -> Outcome:
    if isinstance(report.longrepr, tuple):
        summary = report.longrepr[2].removeprefix("Skipped: ")
    else:
        text = call.excinfo.exconly() if call.excinfo else report.longreprtext
        summary = text.partition("\n")[0]
    output = "".join(f"\n\n{title}:\n{text}" for title, text in report.sections) if report.failed else ""
    properties = [list(pair) for pair in report.user_properties]
    xfail = getattr(report, "wasxfail", None)
    return Outcome(report.outcome, summary, report.longreprtext + output, xfail, properties)


def _skip(location: tuple[str, int | None, str], reason: str) -> tuple[str, int, str]:
    return location[0], (location[1] or 0) + 1, f"Skipped: {reason}"


def bare_report(item: pytest.Item, when: Literal["setup", "teardown"], skip: str = "") -> pytest.TestReport:
    longrepr = _skip(item.location, skip) if skip else None
    return pytest.TestReport(item.nodeid, item.location, {}, "skipped" if skip else "passed", longrepr, when)
