import math

import pytest

from titancheck.checks.verdict import Verdict
from titancheck.files import fresh_folder
from titancheck.plan.fingerprint import Fingerprint
from titancheck.report.model import CaseResult
from titancheck.sft.reuse import RECEIPT, REUSED, reuse_or_run, run_of

DONE = (Verdict("work", "passed", ""),)


@pytest.fixture
def run(tmp_path):
    def stage(inputs="a", status="passed", reuse=True):
        def work():
            (fresh_folder(tmp_path / "stage") / "weights").write_text("1")
            return CaseResult("stage", status, checks=DONE)

        result = reuse_or_run(tmp_path / "stage", Fingerprint({"config": inputs}), work, reuse)
        return "reused" if REUSED in result.checks[0].notes else "ran"

    return stage


def test_the_same_inputs_reuse_the_same_run(run, tmp_path):
    assert run() == "ran"
    first = run_of(tmp_path / "stage")
    assert (run(), run_of(tmp_path / "stage")) == ("reused", first)


@pytest.mark.parametrize("change", [{"inputs": "b"}, {"reuse": False}])
def test_a_change_makes_a_new_run(run, tmp_path, change):
    run()
    first = run_of(tmp_path / "stage")
    assert run(**change) == "ran"
    assert run_of(tmp_path / "stage") != first


@pytest.mark.parametrize("name", ["weights", RECEIPT])
def test_changed_files_are_made_again(run, tmp_path, name):
    run()
    (tmp_path / "stage" / name).write_text("2")
    assert run() == "ran"


def test_a_stage_runs_again_once_a_file_that_it_loaded_changes_or_if_that_is_unknown(tmp_path):
    def reused(now):
        def work():
            fresh_folder(tmp_path / "stage")
            return CaseResult("stage", "passed", checks=DONE)

        def complete(found):
            return found.having_loaded([str(tmp_path / "helper.py")], tmp_path / "elsewhere", math.inf)

        return REUSED in reuse_or_run(tmp_path / "stage", now, work, complete=complete).checks[0].notes

    sure, unsure = Fingerprint({}), Fingerprint({"config": "own server"}, unsure="not seen")
    assert [reused(sure), reused(sure)] == [False, True]
    (tmp_path / "helper.py").touch()
    assert [reused(sure), reused(unsure), reused(unsure)] == [False] * 3


def test_a_failure_is_not_reused_and_voids_the_earlier_pass(run):
    run()
    run("b", "failed")
    assert run("b", "failed") == "ran"
    assert run() == "ran"
