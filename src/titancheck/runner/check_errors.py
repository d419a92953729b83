"""A check that goes wrong fails alone, with the traceback of its own code."""

import traceback
from dataclasses import replace
from pathlib import Path

from titancheck.checks.trial import Check
from titancheck.checks.verdict import Verdict
from titancheck.report.model import CaseResult
from titancheck.report.store import case_from_json, case_to_json
from titancheck.triage.diagnosis import Diagnosis

_PACKAGE = str(Path(__file__).parents[1])
OUR_BUG = "our_bug"


def is_ours(check: Check) -> bool:
    return getattr(check.judge, "__module__", "").startswith("titancheck.")


def as_a_verdict(check: Check, returned: object) -> Verdict:
    """Raises here what would otherwise fail as the results are written."""
    if not isinstance(returned, Verdict):
        raise TypeError(f"it returned {returned!r:.60}. A check returns a Verdict")
    verdict = replace(returned, name=check.name)
    if not is_ours(check):
        case_from_json(case_to_json(CaseResult("", "passed", checks=(verdict,))))
    return verdict


def verdict_for(check: Check, error: BaseException) -> tuple[Verdict, Diagnosis]:
    ours, frames = is_ours(check), traceback.extract_tb(error.__traceback__)
    shown = frames[-6:] if ours else [one for one in frames if not one.filename.startswith(_PACKAGE)]
    cause = f"the check itself raised {''.join(traceback.format_exception_only(error)).strip()}"
    verdict = Verdict(
        check.name,
        "failed",
        f"{cause}\n{''.join(traceback.format_list(shown))}".rstrip(),
        data={OUR_BUG: True} if ours else {},
    )
    advice = "This is a bug in titancheck. Please report it." if ours else "Correct your check."
    return verdict, Diagnosis("code", cause.partition("\n")[0], advice)
