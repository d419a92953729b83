"""report.html: one offline file. It reads without scripts; its script only filters and follows links."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from titancheck import __version__
from titancheck.checks.verdict import Verdict
from titancheck.report import explain, gate, logs, plots
from titancheck.report.clean import shorten
from titancheck.report.model import STATUSES, CaseResult, Results
from titancheck.report.terminal import repro_command

TEMPLATES = Path(__file__).parent / "templates"
MOST_CARDS = 25  # further failures are still in the grid, with all their details
MOST_COLUMNS = 16  # likewise, an open row shows every check
SIGNS = {"passed": "✓", "failed": "✕", "flaky": "↻", "known_defect": "!", "blocked": "⊘", "not_run": "–"}
PAIR_SIGNS = {"passed": "✓", "failed": "✕", "known_defect": "!", "unsupported": "⊘", "not_tried": "·"}
_SQUARES = {"G": ("green", "right place"), "Y": ("yellow", "wrong place"), "X": ("grey", "not in the word")}


def environment() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"duration": explain.duration, "words": explain.status_words, "link": _link}
    found.filters |= {"shorten": shorten}
    found.globals |= {"id": id, "explain": explain, "figures": _figures, "check_status": _check_status}
    return found


def render(results: Results, folder: Path) -> str:
    """`results` must be clean."""
    cases = sorted(results.cases, key=lambda case: STATUSES.index(case.status))
    script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
    templates = environment()
    templates.globals |= {"signs": SIGNS, "pair_signs": PAIR_SIGNS}
    templates.globals |= {"repro": lambda case: repro_command(case, folder)}
    checks = Counter(check.name for case in results.cases for check in case.checks)
    unit = "slot" if results.environment.get("backend") == "cpu" else "device"
    return templates.get_template("report.html").render(
        results=results,
        cases=cases,
        number={id(case): index for index, case in enumerate(cases)},
        counts=gate.counts(results),
        problems=gate.problems(results),
        groups=explain.failure_groups(results),
        most_cards=MOST_CARDS,
        columns=[name for name, _ in checks.most_common(MOST_COLUMNS)],
        logs=logs.excerpts(cases, folder),
        timeline=plots.timeline(cases, unit),
        started=f"{datetime.fromtimestamp(results.started, UTC):%Y-%m-%d %H:%M} UTC"
        if results.started
        else "",
        version=__version__,
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _link(path: str) -> str:
    return f"./{quote(path)}"  # never a scheme, whatever the name


def _check_status(case: CaseResult, name: str) -> str:
    return min((check.status for check in case.checks if check.name == name), key=STATUSES.index, default="")


def _figures(check: Verdict) -> dict[str, Any]:
    try:
        boards = [_board(game) for game in check.data.get("games") or ()]
        return {"charts": plots.charts(check.data), "boards": boards, "trouble": ""}
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A project's own check can put anything here, and must not cost the run its report.
        return {"charts": [], "boards": [], "trouble": f"This check's data could not be drawn: {error!r}"}


def _board(game: Mapping[str, Any]) -> dict[str, Any]:
    rows = []
    for guess, feedback in game["rows"]:
        word, marks = str(guess or ""), str(feedback or "").replace(" ", "")
        scored = word and len(word) == len(marks) and set(marks) <= _SQUARES.keys()
        squares = (
            [(letter, *_SQUARES[mark]) for letter, mark in zip(word, marks, strict=True)] if scored else []
        )
        rows.append({"squares": squares, "word": word})
    return {"label": game.get("label", ""), "secret": game.get("secret", ""), "rows": rows}
