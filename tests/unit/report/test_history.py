import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from fake_history import case, commit, run, write_nights

from titancheck.cli import main, parse
from titancheck.report import history, store

FORMAT_1 = Path(__file__).parents[2] / "samples" / "results_format_1"


def track(*statuses):
    (found,) = history.tracks([run(night, [case("a", status)]) for night, status in enumerate(statuses)])
    return found


def test_it_names_the_first_commit_of_the_failure_that_still_stands():
    found = track("failed", "passed", "not_run", "failed", "blocked", "failed")
    assert found.since == f"fails since {commit(3)}, and last passed at {commit(1)}"
    _, name, *rest = shlex.split(found.bisect)
    asked = parse(name, rest)[1]
    assert (asked.good, asked.bad, asked.checks) == (commit(1), commit(3), "parity")
    assert asked.overrides == ["--job.description", "a b"]


def test_a_mended_case_and_one_that_never_passed_have_nothing_to_bisect():
    assert (track("failed", "passed").since, track("failed", "failed").bisect) == ("", "")
    assert track("failed", "failed").since.startswith("has failed in every run")


def test_a_failure_is_a_flake_only_where_the_same_code_and_packages_passed():
    passed, failed = [case("a", "passed")], [case("a", "failed")]
    (same,) = history.tracks([run(0, passed), run(1, failed, commit(0)), run(2, [case("a", "flaky")])])
    assert (same.statuses, same.flakes, same.since) == (["flaky", "flaky"], (2, 3), "")
    (upgraded,) = history.tracks([run(0, passed), run(1, failed, commit(0), torch="2.14.0")])
    assert (upgraded.flakes, upgraded.bisect) == ((0, 2), "")
    assert upgraded.since.endswith("torch from 2.13.0 to 2.14.0")


def test_a_merged_result_stands_for_its_shards(tmp_path):
    store.save(run(0, [case("a", "passed")]), tmp_path / "shards/1")
    store.save(replace(run(0, [case("a", "passed")]), merged_from=("../shards/1",)), tmp_path / "report")
    assert len(history.read_runs([tmp_path])) == 1


def test_the_command_reads_format_1_and_keeps_text_as_text(tmp_path, capsys):
    write_nights(tmp_path / "nights", 6, 8)
    store.save(run(9, [case("<script>", "failed")]), tmp_path / "nights/9")
    assert main(["report", "--history", str(tmp_path / "nights"), str(FORMAT_1), "--out", str(tmp_path)]) == 0
    assert f"case_7 fails since {commit(4)}" in capsys.readouterr().out
    page = (tmp_path / "history.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert ">hsdp<" in page


@pytest.mark.parametrize(("mine", "words"), [("history.html", "not written by"), ("", "holds no results")])
def test_bad_input_is_refused_and_nothing_is_lost(tmp_path, capsys, mine, words):
    if mine:
        write_nights(tmp_path, 1, 1)
        (tmp_path / mine).write_text("mine")
    assert main(["report", "--history", str(tmp_path), "--out", str(tmp_path)]) == 4
    assert words in capsys.readouterr().err
    assert not mine or (tmp_path / mine).read_text() == "mine"
