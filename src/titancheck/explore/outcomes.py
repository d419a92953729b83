"""What a combination's result means for the search."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.checks.defects import Defect
from titancheck.checks.verdict import Verdict
from titancheck.explore.space import Combination, Space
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
_FRAME = re.compile(r'File "([^"]+)", line \d+.*\n.*?(\braise |\bassert |$)', re.MULTILINE)
_BREAKS = re.compile(r"refuses this config: (?!(Value|NotImplemented|Assertion|Runtime)Error: \S)\w+Error:")
_IDLE = "replaced nothing in this model"


def unsupported(result: CaseResult, why: str) -> CaseResult:
    return replace(result, status="not_run", reason=UNSUPPORTED + why, checks=(), triage=None)


def refused(blank: CaseResult, message: str) -> CaseResult:
    """By preflight. A parser that breaks has not refused anything."""
    if not _BREAKS.search(message):
        return unsupported(blank, message)
    verdict, advice = Verdict("completes", "failed", message), "The trainer fails as it reads this config."
    return replace(blank, status="failed", checks=(verdict,), triage=Diagnosis("code", message, advice))


def allowing_for_refusals(result: CaseResult, out: Path, sources: Sequence[Path]) -> CaseResult:
    """A refusal is raised by the stack's own code, and says so. The same words from torch are a fault."""
    failed = [check for check in result.checks if check.status == "failed"]
    if len(failed) == 1 and "\n" not in failed[0].detail and failed[0].detail.endswith(_IDLE):
        return unsupported(result, failed[0].detail)
    if result.triage and failed == [result.checks[0]] and (refusal := _REFUSAL.search(result.triage.cause)):
        log = (out / result.spans[0].rank_logs[result.triage.rank or 0]).read_text("utf-8", "replace")
        before, said, _ = log.partition(refusal[0])
        file, raises = [("", ""), *_FRAME.findall(before)][-1]
        if said and raises and any(Path(file).resolve().is_relative_to(one.resolve()) for one in sources):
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
    """The features to blame. A fault that the base model shows is taken for every model's."""
    return names - {base_model} if outcomes[names].status == "failed" else names


def obstacles(outcomes: Outcomes, space: Space) -> Callable[[Combination], CaseResult | None]:
    """For a combination, the earlier result that it would only repeat."""
    base = space.models[0]
    launched = [
        (reach(one, outcomes, base), outcomes[one]) for one in least(outcomes, base) if outcomes[one].spans
    ]
    # What preflight's message names may be what makes it legal.
    refusals = [
        (names, lifting(names, result, space), result)
        for names, result in outcomes.items()
        if not result.spans
    ]

    def obstacle(names: Combination) -> CaseResult | None:
        failing = (result for blamed, result in launched if blamed <= names)
        refusing = (result for blamed, cures, result in refusals if blamed <= names and not cures & names)
        return next(failing, None) or next(refusing, None)

    return obstacle


def lifting(names: Combination, refusal: CaseResult, space: Space) -> Combination:
    others = (one for name, one in space.features.items() if name not in names and name not in space.models)
    return frozenset(one.name for one in others if one.is_named_in(refusal.reason))


def suspects(
    names: Combination, result: CaseResult, space: Space, defects: Mapping[str, Defect]
) -> list[Combination]:
    """For each known defect that it showed, the features that the defect's condition reads."""
    said = "\n".join(check.detail for check in result.checks if check.status == "known_defect")
    model, found = names.intersection(space.models), []
    for defect in (one for one in defects.values() if str(one) in said):
        read = frozenset(name for name in names - model if space.features[name].is_named_in(defect.when))
        found.append(read | model if "model.name" in defect.when or not read else read)
    return found
