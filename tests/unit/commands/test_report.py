import os
import re
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest

from titancheck.checks.verdict import Verdict
from titancheck.cli import main
from titancheck.report import store
from titancheck.report.model import CaseResult, Results
from titancheck.report.write import write_reports

ENVIRONMENT = {"backend": "cpu", "versions": {"torch": "2.13.0"}}
FOREIGN = """<testsuite name="pytest" time="3"><testcase classname="t" name="a"/>
<testcase classname="t" name="b"><failure message="assert 1 | 2"/></testcase>
<testcase classname="t" name="c"><skipped type="pytest.skip" message="no GPU"/></testcase></testsuite>"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "CI_", "TITANCHECK_"))]:
        monkeypatch.delenv(name)


def case(name, status="passed", check="completes", **rest):
    return CaseResult(name, status, checks=(Verdict(check, "passed", ""),), log=f"{name}/test.log", **rest)


def save(folder, *cases, **changes):
    results = Results("core", ENVIRONMENT, cases, True, time.time(), 1.0, planned=("a", "b"))
    write_reports(replace(results, **changes), Path(folder), html=False)


def test_shards_are_merged():
    save("in/s1", case("a"), shard=(1, 3), suite="s1")
    save("in/s2", case("b", check="parity"), shard=(2, 3), suite="s2")
    save("in/s3", shard=(3, 3), suite="s3")
    Path("in/s2/b").mkdir()
    Path("in/s2/b/test.log").write_text("words of rank 0")
    assert main(["report", "in/s2", "in/s3", "in/s1", "--out", "all", "--require", "cpu,parity"]) == 0
    merged = store.load(Path("all"))
    assert [(c.name, c.log) for c in merged.cases] == [
        ("a", "../in/s1/a/test.log"),
        ("b", "../in/s2/b/test.log"),
    ]
    assert (merged.suite, merged.shard) == ("s", None)
    assert "words of rank 0" in Path("all/report.html").read_text("utf-8")
    assert main(["report", "in"]) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shard": (1, 2)}, "shard 1/2 was given 2 times"),
        ({"shard": (2, 3)}, "different splits (2 and 3)"),
        ({"complete": False}, "core (shard 2/2): it did not finish"),
        ({"planned": ("a", "b", "c")}, "only some shards selected c"),
        ({"cases": ()}, "no shard has a result for b"),
        ({"cases": (case("a"), case("b"))}, "more than one folder has a result for a"),
        ({"cases": (case("b", "failed"),)}, "FAILED b"),
        ({"problems": ("bad",)}, "core (shard 2/2): bad"),
        ({"environment": {"backend": "npu"}}, "disagree on the backend: cpu in s1, npu in s2"),
        ({"environment": {"versions": {"torch": "2.14.0"}}}, "disagree on torch"),
    ],
)
def test_shards_that_do_not_fit(capsys, changes, message):
    save("s1", case("a"), shard=(1, 2))
    save("s2", case("b"), **{"shard": (2, 2)} | changes)
    assert main(["report", "s1", "s2"]) == 1
    assert message in capsys.readouterr().out


def test_a_missing_shard_gives_red_reports():
    save("s1", case("a"), shard=(1, 2))
    assert main(["report", "s1", "--out", "all"]) == 1
    for name in ("results.json", "junit.xml", "summary.md", "report.html"):
        assert "shard 2/2 is missing" in Path("all", name).read_text("utf-8")
    assert main(["report", "all"]) == 1


def test_one_run_is_rendered_in_place_and_judged(capsys):
    save("out", case("a"), case("b", "flaky"))
    before = Path("out/results.json").read_bytes()
    assert main(["report", "out"]) == 0
    assert Path("out/report.html").is_file()
    assert main(["report", "out", "--fail-on-flaky"]) == 1
    assert main(["report", "out", "--require", "npu"]) == 1
    assert "required evidence 'npu' is missing" in capsys.readouterr().out
    assert Path("out/results.json").read_bytes() == before


def test_a_suite_with_only_junit_counts(capsys):
    save("in/core", case("a"))
    Path("in/upstream").mkdir()
    Path("in/upstream/junit.xml").write_text(FOREIGN)
    assert main(["report", "in"]) == 1
    assert "FAILED upstream/t::b" in capsys.readouterr().out


def test_job_summary_and_annotations(monkeypatch, capsys):
    save("out", case("a,b:c", "failed", reason="100% wrong\n::warning::forged"))
    Path("step.md").write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    assert (
        main(["report", "out", "--job-summary", "--annotations", "--attempt", "2", "--title", "night"]) == 1
    )
    summary = Path("step.md").read_text("utf-8")
    assert summary.startswith("earlier step\n\n<!-- titancheck-summary: night -->")
    assert "attempt 2" in summary
    annotation = capsys.readouterr().out.splitlines()[-1]
    assert annotation.startswith("::error title=a%2Cb%3Ac::FAILED a,b:c%0A  100%25 wrong%0A")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name the output folders"),
        ("s1 nowhere", "nowhere holds no results.json"),
        ("s1 s2 --out s2", "Choose a folder of its own"),
        ("s1 --job-summary", "GITHUB_STEP_SUMMARY"),
        ("s1 --comment", "GITHUB_API_URL"),
        ("s1 --attempt 0", "1 or more"),
        ("--index . --require npu", "only lists suites"),
        ("--index . --not-run sft", "'suite: reason'"),
        ("--index nowhere", "not a folder"),
    ],
)
def test_bad_usage(capsys, arguments, message):
    save("s1", case("a"), shard=(1, 2))
    save("s2", case("b"), shard=(2, 2))
    assert main(["report", *arguments.split()]) == 4
    assert message in capsys.readouterr().err


def test_index():
    save("r/core suite", case("a", check="parity"), started=time.time() - 3 * 86_400)
    save("r/cut", case("a"), complete=False)
    for path, text in {
        "upstream/junit.xml": FOREIGN,
        "broken/junit.xml": "<",
        "coverage/index.html": "",
    }.items():
        Path("r", path).parent.mkdir()
        Path("r", path).write_text(text)
    assert (
        main(
            ["report", "--index", "r", "--not-run", "sft: not asked for", "--not-run", "core suite: no time"]
        )
        == 0
    )
    index = Path("r/README.md").read_text("utf-8")
    assert re.search(r"\| core suite \| ✅ passed earlier, not run now \| 1 \| 0 .* 3\.0 days ago", index)
    for expected in (
        "| upstream | ❌ failed | 1 | 1 | 0 | 0 | 0 | 1 |",
        "| cut | ⚠️ incomplete |",
        "| broken | ⚠️ no results |",
        "| sft | not run |",
        "**sft**: not asked for",
        "assert 1 &#124; 2",
        "torch 2.13.0",
        "parity ×1",
    ):
        assert expected in index
    links = re.findall(r"\]\((.*?)\)", index)
    assert {"coverage/index.html", "core%20suite/junit.xml"} <= set(links)
    assert all(Path("r", unquote(link)).is_file() for link in links)
    assert main(["report", "--index", "r"]) == 0


def test_index_spares_a_readme_of_the_user():
    Path("README.md").write_text("mine")
    assert main(["report", "--index", "."]) == 4
    assert Path("README.md").read_text() == "mine"
