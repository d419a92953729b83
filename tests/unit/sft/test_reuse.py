import math
import threading

import pytest

from titancheck.files import fresh_folder
from titancheck.plan.fingerprint import Fingerprint
from titancheck.report.model import CaseResult
from titancheck.sft.progress import showing_progress
from titancheck.sft.reuse import RECEIPT, reuse_or_run


@pytest.fixture
def run(tmp_path):
    def stage(inputs="a", status="passed", reuse=True):
        def work():
            (fresh_folder(tmp_path / "stage") / "weights").write_text("1")
            return CaseResult("stage", status)

        return reuse_or_run(tmp_path / "stage", Fingerprint({"config": inputs}), work, reuse)

    return stage


def test_the_same_inputs_reuse_the_same_run(run):
    first, second = run(), run()
    assert (first.reused, second.reused, second.run, second.result) == (False, True, first.run, first.result)


@pytest.mark.parametrize("change", [{"inputs": "b"}, {"reuse": False}])
def test_a_change_makes_a_new_run(run, change):
    assert run().run != run(**change).run


@pytest.mark.parametrize("name", ["weights", RECEIPT])
def test_changed_files_are_made_again(run, tmp_path, name):
    run()
    (tmp_path / "stage" / name).write_text("2")
    assert not run().reused


def test_a_stage_runs_again_once_a_file_that_it_loaded_changes_or_if_that_is_unknown(tmp_path):
    def reused(now):
        def work():
            fresh_folder(tmp_path / "stage")
            return CaseResult("stage", "passed")

        def complete(found):
            return found.having_loaded([str(tmp_path / "helper.py")], tmp_path / "elsewhere", math.inf)

        return reuse_or_run(tmp_path / "stage", now, work, complete=complete).reused

    sure, unsure = Fingerprint({}), Fingerprint({"config": "own server"}, unsure="not seen")
    assert [reused(sure), reused(sure)] == [False, True]
    (tmp_path / "helper.py").touch()
    assert [reused(sure), reused(unsure), reused(unsure)] == [False] * 3


def test_a_failure_is_not_reused_and_voids_the_earlier_pass(run):
    run()
    run("b", "failed")
    assert not run("b", "failed").reused
    assert not run().reused


def test_progress_shows_the_end_of_the_log(tmp_path):
    (tmp_path / "rank0.log").write_text("old\n[titan] 12:00 - root - INFO - step: 7\n")
    said, heard = [], threading.Event()
    with showing_progress(tmp_path, lambda line: (said.append(line), heard.set()), every=0.01):
        assert heard.wait(30)
    assert said[0].endswith(" s · step: 7")
