"""What a combination's result means for the search."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.explore.space import Combination
from titancheck.report.model import CaseResult
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.grouping import cause_key

Outcomes = Mapping[Combination, CaseResult]
UNSUPPORTED = "unsupported: "  # opens the reason of a case that did not run
_REFUSAL = re.compile(
    r"NotImplementedError: \S|(Value|Assertion|Runtime)Error: .*"
    r"(?i:(not|n't) (yet |currently )?(support|implement|compatible)"
    r"|unsupported|incompatible|only support|requires)"
)
_FRAME = re.compile(r'File "([^"]+)", line \d+')
_IDLE = "replaced nothing in this model"


def unsupported(result: CaseResult, why: str) -> CaseResult:
    return replace(result, status="not_run", reason=UNSUPPORTED + why, checks=(), triage=None)


def allowing_for_refusals(result: CaseResult, out: Path, sources: Sequence[Path]) -> CaseResult:
    """A refusal is raised by the stack's own code, and says so. The same words from torch are a fault."""
    failed = [check for check in result.checks if check.status == "failed"]
    if len(failed) == 1 and "\n" not in failed[0].detail and failed[0].detail.endswith(_IDLE):
        return unsupported(result, failed[0].detail)
    if result.triage and failed == [result.checks[0]] and (refusal := _REFUSAL.search(result.triage.cause)):
        log = (out / result.spans[0].rank_logs[result.triage.rank or 0]).read_text("utf-8", "replace")
        before, said, _ = log.partition(refusal[0])
        frames = _FRAME.findall(before) if said else []
        if frames and any(Path(frames[-1]).resolve().is_relative_to(one.resolve()) for one in sources):
            return unsupported(result, result.triage.cause)
    return result


def causes(result: CaseResult) -> list[str]:
    """What kept it from passing, equal for results with one cause. Empty if its checks held."""
    if result.status == "not_run":
        return [cause_key(Diagnosis("config", result.reason, ""))]
    if result.checks[0].status == "known_defect":  # a crash, behind which nothing was judged
        return [result.reason]
    if result.status != "failed":
        return []
    assert result.triage
    failed = [check.name for check in result.checks if check.status == "failed"]
    crashed = result.triage.signature != failed[0]
    return [cause_key(result.triage) if crashed else failed[0], *failed[1:]]


def least(outcomes: Outcomes, base_model: str) -> list[Combination]:
    """Those that did not pass, and have no smaller one with their cause."""
    bad = {names: found for names, result in outcomes.items() if (found := causes(result))}
    return [
        names
        for names, found in bad.items()
        if not any(
            other != names and found[0] in theirs and reach(other, outcomes, base_model) <= names
            for other, theirs in bad.items()
        )
    ]


def reach(names: Combination, outcomes: Outcomes, base_model: str) -> Combination:
    """The features to blame. A fault that the base model shows is no model's, unlike a refusal."""
    return names if outcomes[names].status == "not_run" else names - {base_model}
