import pytest

from titancheck.checks.verdict import Verdict
from titancheck.report.model import CaseResult
from titancheck.runner.base_run import compare
from titancheck.triage.diagnosis import Diagnosis


def crash(cause):
    return CaseResult("a", "failed", 1, (Verdict("completes", "failed", "x"),), Diagnosis("code", cause, ""))


def wrong(detail):
    return CaseResult("a", "failed", 1, (Verdict("parity", "failed", detail),))


MISSING = crash("[rank0]: FileNotFoundError: /out/a/step-4 at 0x7f00 after 1.5 s")
HALVED = wrong("all 57 gradients are 0.500 × the reference\nrun 1")


@pytest.mark.parametrize(
    ("failed", "base", "expected"),
    [
        (MISSING, CaseResult("a", "passed"), "new"),
        (HALVED, CaseResult("a", "known_defect"), "new"),
        (MISSING, crash("[rank1]: FileNotFoundError: /out/base/a/step-4 at 0x5e11 after 20 s"), "failing"),
        (MISSING, crash("[rank0]: KeyError: 'step-4'"), "failing_differently"),
        (HALVED, wrong("all 57 gradients are 0.500 × the reference\nrun 2"), "failing"),
        (HALVED, wrong("all 57 gradients are 0.250 × the reference"), "failing_differently"),
        (HALVED, MISSING, "failing_differently"),
        (MISSING, CaseResult("a", "blocked"), "unknown"),
        (MISSING, None, "unknown"),
    ],
)
def test_compare(failed, base, expected):
    assert compare(failed, base) == expected
