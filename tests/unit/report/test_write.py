import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from junitparser.xunit2 import JUnitXml
from markdown_it import MarkdownIt

from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.report import store
from titancheck.report.model import Attempt, CaseResult, Evidence, Results, Span
from titancheck.report.write import SIGNATURES, claim, write_reports
from titancheck.triage.diagnosis import Diagnosis

HOSTILE = '<script>alert(1)</script> ]]> a|b \\| </pre> ``` --> "><img src=x> [x](y) *z*'


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def everywhere(text, folder):
    """Results with `text` in every field that holds text, and in a log."""
    (folder / "test.log").write_text(text, errors="replace")
    found = Diagnosis("code", text, text, chain=(text,))
    data = {
        "curves": {text: {"steps": [1], "values": [1]}},
        "errors": {text: [1, 0.1]},
        "scores": {text: {"after": [1, 0, 1]}},
        "games": [{"label": text, "secret": text, "rows": [[text, text]]}],
    }
    case = CaseResult(
        *(
            text,
            "failed",
            1.0,
            (Verdict(text, "failed", text, notes=(text,), data=data),),
            found,
            text,
            text,
            text,
        ),
        log="test.log",
        repro=text,
        attempts=(Attempt(1.0, "test.log", found),),
        spans=(Span(text, 0, 1, (0,), ("test.log", text), text),),
        evidence=Evidence((text,), (text,), (text,)),
    )
    environment = {
        "backend": text,
        "versions": {text: text},
        "stacks": {text: {"version": text, "path": text}},
    }
    cases = (case, replace(case, status="known_defect"))
    return Results(text, environment, cases, True, problems=(text,), notes=(text,), planned=(text,))


def junit_cases(folder):
    (suite,) = JUnitXml.fromfile(str(folder / "junit.xml"))
    return suite, {case.name: case for case in suite}


def test_junit(sample, tmp_path):
    write_reports(sample, tmp_path, html=False)
    suite, cases = junit_cases(tmp_path)
    written = (suite.tests, suite.failures, suite.errors, suite.skipped)
    suite.update_statistics()
    assert written == (suite.tests, suite.failures, suite.errors, suite.skipped) == (9, 3, 0, 3)
    assert cases["fsdp"].is_passed
    assert cases["pp"].result[0].type == "pytest.xfail"
    assert cases["tp"].is_passed
    assert "EADDRINUSE" in cases["tp"].flaky_failures()[0].message
    assert "OutOfMemoryError" in cases["pretrain"].result[0].message
    assert "Lower the batch size." in cases["pretrain"].result[0].text
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("change", [{"complete": False}, {"problems": ("no npu",)}, {"cases": ()}])
def test_a_red_gate_is_red_in_every_report(tmp_path, change):
    green = Results("s", cases=(CaseResult("a", "passed"),), complete=True)
    for results, is_green in ((green, True), (replace(green, **change), False)):
        write_reports(results, tmp_path, html=True)
        suite, cases = junit_cases(tmp_path)
        assert (suite.errors == 0 and "gate" not in cases) == is_green
        assert ("✅" in (tmp_path / "summary.md").read_text("utf-8")) == is_green
        assert ("<title>Passed" in (tmp_path / "report.html").read_text("utf-8")) == is_green


def test_hostile_text_shows_as_text(tmp_path):
    shapes = []
    for text in ("plain " * 15, f"{HOSTILE}\0\x1b[31m\udc80\uffff\n# heading"):
        write_reports(everywhere(text, tmp_path), tmp_path, html=True)
        page = Parsed((tmp_path / "report.html").read_text("utf-8"))
        summary = Parsed(MarkdownIt().enable("table").render((tmp_path / "summary.md").read_text("utf-8")))
        shapes.append((page.tags, summary.tags))
    assert shapes[0] == shapes[1]
    shown = HOSTILE + "\\x00"
    assert shown in page.text
    assert shown in summary.text.partition("Causes")[0]  # in the table
    assert shown in summary.text.partition("Causes")[2]
    assert shown in next(iter(junit_cases(tmp_path)[0])).result[0].text
    assert shown in store.load(tmp_path).cases[0].reason


def test_secrets_reach_no_report(tmp_path, monkeypatch):
    results = everywhere("with opensesame42 at https://me:hunter22@example.org", tmp_path)
    write_reports(results, tmp_path, html=True)
    assert "opensesame42" in (tmp_path / "results.json").read_text()
    monkeypatch.setenv("WANDB_API_KEY", "opensesame42")
    write_reports(results, tmp_path, html=True)
    for name in SIGNATURES:
        text = (tmp_path / name).read_text("utf-8")
        assert "example.org" in text
        assert "opensesame" not in text
        assert "hunter22" not in text


def test_summary_fits_a_comment(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_RUN_ATTEMPT", "3")
    statuses = ("failed", "blocked", "known_defect", "not_run")
    cases = tuple(CaseResult(f"c{n}", statuses[n % 4], reason=f"{n} " + "错<" * 2000) for n in range(200))
    texts = tuple(case.reason for case in cases)
    write_reports(
        Results("big", cases=cases, complete=True, problems=texts, notes=texts), tmp_path, html=False
    )
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert len(summary.encode()) < 65_536
    assert summary.startswith("<!-- titancheck-summary: big -->\n")
    assert "attempt 3" in summary
    assert "more: see report.html" in summary
    assert summary.count("<pre>") == summary.count("</pre>") > 0


def test_summary_notifies_nobody(tmp_path):
    write_reports(Results("s", problems=("@team see #12",)), tmp_path, html=False)
    assert "@&#8203;team see #&#8203;12" in (tmp_path / "summary.md").read_text("utf-8")


def test_each_rewrite_holds_the_cases_so_far(sample, tmp_path):
    for count in range(len(sample.cases) + 1):
        write_reports(replace(sample, cases=sample.cases[:count], complete=False), tmp_path, html=False)
        written = json.loads((tmp_path / "results.json").read_text())["cases"]
        assert [case["name"] for case in written] == [case.name for case in sample.cases[:count]]


def test_claim_removes_only_our_reports(sample, tmp_path):
    write_reports(sample, tmp_path, html=True)
    (tmp_path / "notes.txt").write_text("mine")
    claim(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", SIGNATURES)
def test_foreign_files_are_refused_and_nothing_is_lost(sample, tmp_path, name):
    write_reports(sample, tmp_path, html=True)
    (tmp_path / name).write_text("mine")
    for action in (lambda: claim(tmp_path), lambda: write_reports(sample, tmp_path, html=True)):
        with pytest.raises(UsageError, match=f"{name} was not written by titancheck"):
            action()
    assert (tmp_path / name).read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 4


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(UsageError, match="cannot write to"):
        claim(tmp_path / "out")
