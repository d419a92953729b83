"""What `titancheck report` takes in, and where it may write."""

import json
from pathlib import Path

import pytest

from titancheck.cli import main
from titancheck.launch.locks import sole_use
from titancheck.report.markdown import marker

OK = '<testcase classname="a" name="ok"/>'


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(folder, status="passed", case=None, **more):
    Path(folder).mkdir(parents=True, exist_ok=True)
    cases = [{"name": folder, "status": status, **(case or {})}]
    content = {"format": 1, "generator": "titancheck 0", "complete": True, "cases": cases, **more}
    Path(folder, "results.json").write_text(json.dumps(content))


def test_a_folder_without_results_is_named(capsys):
    results("all/core")
    assert main(["report", "all"]) == 0
    Path("all/sft/prepare").mkdir(parents=True)
    assert main(["report", "all"]) == 1
    assert "sft: its folder holds no results" in capsys.readouterr().out


@pytest.mark.parametrize(("status", "code"), [("passed", 0), ("failed", 1)])
def test_shards_count_at_any_depth(status, code):
    for suite in ("core", "features"):
        results(f"all/{suite}/1", shard=[1, 2])
        results(f"all/{suite}/2", status if suite == "features" else "passed", shard=[2, 2])
    assert main(["report", "all"]) == code


@pytest.mark.parametrize("out", ["out", "out/merged"])
def test_an_earlier_merge_never_stands_in_for_its_sources(out):
    for status, code in (("passed", 0), ("failed", 1), ("passed", 0)):
        results("out/1", status, shard=[1, 1])
        assert main(["report", "out"]) == main(["report", "out", "--out", out]) == code


def test_a_run_is_neither_overwritten_nor_taken_for_the_runs_below_it():
    results("run", "failed")
    results("other")
    assert main(["report", "other", "--out", "run"]) == 4
    assert "failed" in Path("run/results.json").read_text()
    results("other/1", "failed")
    assert main(["report", "other"]) == 4


def test_a_folder_in_use_is_left_alone_and_one_owner_may_share_it():
    results("run")
    with sole_use(Path("run"), "owner"), sole_use(Path("run"), "owner"):
        assert main(["report", "run"]) == 4
    assert main(["report", "run"]) == 0
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize(
    "differing",
    [
        lambda n: {"environment": {"code": {"torchtitan": n}}},
        lambda n: {"environment": {"commits": {"project": n}}},
        lambda n: {"case": {"inputs": {"my_model.py": n}}},
    ],
)
def test_shards_of_different_code_do_not_merge(differing):
    for second, code in (("1", 0), ("2", 1)):
        results("out/1", shard=[1, 2], **differing("1"))
        results("out/2", shard=[2, 2], **differing(second))
        assert main(["report", "out"]) == code


@pytest.mark.parametrize(
    ("xml", "code"),
    [
        (f"<testsuite>{OK}</testsuite>", 0),
        (f"<testsuite>{OK}<testcase time='0'/></testsuite>", 1),
        (f"<testsuite>{OK}<error message='set-up'/></testsuite>", 1),
        (f"<testsuite failures='1'>{OK}</testsuite>", 1),
        (f"<testsuites><testcase name='b'><failure/></testcase><testsuite>{OK}</testsuite></testsuites>", 1),
    ],
)
def test_another_runners_junit_is_green_only_if_all_of_it_is(xml, code):
    Path("junit.xml").write_text(xml)
    assert main(["report", "."]) == code


def test_logged_text_is_no_command_to_a_ci_runner(capsys):
    results("out", "failed", {"reason": "said:\n  ::stop-commands::abc\n::error::x ##[error]y"})
    main(["report", "out"])
    said = capsys.readouterr().out
    assert "stop-commands" in said and "##[" not in said
    assert not any(line.lstrip().startswith("::") for line in said.splitlines())


def test_each_title_has_a_comment_of_its_own():
    titles = ("精度", "冒烟", "a b", "a-b", "x" * 100 + "1", "x" * 100 + "2")
    assert len(set(map(marker, titles))) == len(titles)
