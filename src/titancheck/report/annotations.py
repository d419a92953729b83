"""Workflow commands that make GitHub Actions show failures on a run's page."""

from pathlib import Path

from titancheck.report import explain, gate
from titancheck.report.clean import shorten
from titancheck.report.model import Results
from titancheck.report.terminal import describe_failure

MOST = 10  # of each level: GitHub drops a step's further annotations


def annotations(results: Results, folder: Path) -> list[str]:
    """`results` must be clean."""
    errors = [("titancheck gate", problem) for problem in gate.problems(results)]
    for group in explain.failure_groups(results):
        errors.append((explain.some(case.name for case in group), describe_failure(group[0], folder)))
    warnings = [
        (f"{explain.status_words(status)}: {explain.some(names)}", reason)
        for status in ("flaky", "known_defect")
        for reason, names in explain.by_reason(results, status).items()
    ]
    return [
        f"::{level} title={_property(shorten(title, 200))}::{_data(shorten(text, 4000))}"
        for level, items in (("error", errors), ("warning", warnings))
        for title, text in items[:MOST]
    ]


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
