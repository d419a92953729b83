from dataclasses import replace

import pytest

from titancheck.checks.verdict import Verdict
from titancheck.report.gate import is_green, missing_evidence
from titancheck.report.model import CaseResult, Evidence, Results


def run(*statuses, **rest):
    return Results(
        "s", cases=tuple(CaseResult(status, status) for status in statuses), **{"complete": True} | rest
    )


def test_green():
    assert is_green(run("passed", "flaky", "known_defect", "not_run"))


@pytest.mark.parametrize(
    "results",
    [
        run("passed", "failed"),
        run("passed", "blocked"),
        run("passed", complete=False),
        run("passed", problems=("no npu",)),
        run("not_run"),
        run(),
    ],
)
def test_red(results):
    assert not is_green(results)


def test_evidence_that_is_there(sample):
    assert missing_evidence(sample, ["cpu", "parity", "completes"]) == ()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("npu", "this run used cpu"),
        ("export", "no case passed that check"),
        ("parit", "Did you mean 'parity'?"),
    ],
)
def test_evidence_that_is_not(sample, name, why):
    (problem,) = missing_evidence(sample, [name, "cpu"])
    assert f"'{name}'" in problem
    assert why in problem


def test_a_known_defect_is_no_evidence():
    case = CaseResult("pp", "known_defect", checks=(Verdict("parity", "known_defect", ""),))
    assert missing_evidence(Results("s", cases=(case,)), ["parity"])


def test_a_device_counts_only_if_a_case_passed_on_it_unemulated():
    def missing(case):
        return missing_evidence(Results("s", {"backend": "npu"}, (case,)), ["npu"])

    real = CaseResult("a", "passed", ranks=2)
    assert not missing(real)
    assert missing(replace(real, status="not_run"))
    assert missing(replace(real, ranks=0))
    assert missing(replace(real, evidence=Evidence(emulated=("npu_rms_norm",))))
