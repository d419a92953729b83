"""summary.md, fit for a pull-request comment or a job summary."""

import html
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from titancheck.report import explain, gate
from titancheck.report.clean import shorten
from titancheck.report.model import CaseResult, Results
from titancheck.report.terminal import describe_failure

FILE_NAME = "summary.md"
SIGNATURE = "<!-- titancheck-summary"
ICONS = {"passed": "✅", "failed": "❌", "incomplete": "⚠️"}

# Shares in bytes. With the heading they stay under 65,536, the limit of a GitHub comment and the tightest.
_PROBLEMS, _TABLE, _CAUSES, _CHANGES, _ASIDE, _EVIDENCE = 4_000, 12_000, 20_000, 10_000, 2_500, 5_000

_ACTIVE = re.compile(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain
_REFERENCE = re.compile(r"@(?=\w)|(?<!&)[#!](?=\d)")


def marker(suite: str) -> str:
    """The first line of a summary. It is the same on each attempt, so a rerun finds its comment."""
    plain = re.sub(r"[^0-9A-Za-z_.+]+", "-", suite)[:100]
    rest = "" if plain == suite else f" {zlib.crc32(suite.encode()):08x}"  # tells apart what that lost
    return f"{SIGNATURE}: {plain}{rest} -->"


def escape(text: str, most: int = 300) -> str:
    """One line that shows as it is, in a table too, and that notifies no user and links no issue."""
    line = html.escape(shorten(" ".join(text.split()), most), quote=False)
    line = _REFERENCE.sub(r"\g<0>&#8203;", _ACTIVE.sub(r"\\\g<0>", line))
    return line.replace("|", "&#124;")


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(*names: str) -> list[str]:
    return [row(names), row("---" for _ in names)]


def render(results: Results, folder: Path, attempt: int | None = None) -> str:
    """`results` must be clean."""
    verdict, groups = explain.verdict(results), explain.failure_groups(results)
    facts = [explain.tally(results), explain.duration(results.seconds), f"attempt {attempt or _attempt()}"]
    lines = [marker(explain.title(results))]
    lines += [f"## {ICONS[verdict]} titancheck: {escape(explain.title(results))} {verdict}", ""]
    lines += [" · ".join(facts), ""]
    lines += _within(_PROBLEMS, [f"- **Problem:** {escape(text)}" for text in gate.problems(results)])
    if groups:
        lines += table_head("job", "label", "cause", "advice")
        lines += _within(_TABLE, [_failure_row(group) for group in groups])
        lines += ["### Causes", "", *_within(_CAUSES, [_cause(group, folder) for group in groups])]
    if changes := explain.changes(results):
        rows = [row([escape(name), escape(text, 160)]) for name, text in changes.items()]
        lines += ["### Against the other side", "", *table_head("case", "result"), *_within(_CHANGES, rows)]
    for heading, reasons in explain.asides(results):
        items = [
            f"- **{escape(explain.some(names))}**: {escape(reason)}" for reason, names in reasons.items()
        ]
        lines += [f"### {heading.capitalize()}", "", *_within(_ASIDE, items)]
    lines += ["### Evidence", "", *_within(_EVIDENCE, evidence_items(results))]
    return "\n".join(lines)


def evidence_items(results: Results) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in explain.versions(results).items())
    rows = [*explain.evidence(results, most=30).items(), ("versions", versions)]
    rows += [("note", note) for note in results.notes]
    items = [f"- **{explain.caveat(results)}**"] if explain.caveat(results) else []
    return items + [f"- {name}: {escape(text, 1200)}" for name, text in rows if text]


def _attempt() -> int:
    number = os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return int(number) if number.isdecimal() else 1


def _failure_row(group: Sequence[CaseResult]) -> str:
    case = group[0]
    label = " · ".join(filter(None, [explain.label(case) or "failed", explain.ON_BASE.get(case.on_base)]))
    names = explain.some(each.name for each in group)
    return row(map(escape, [names, label, explain.cause(case), explain.advice(case)]))


def _cause(group: Sequence[CaseResult], folder: Path) -> str:
    text = shorten(describe_failure(group[0], folder), 2500)
    if len(group) > 1:
        text += f"\n  same cause: {shorten(explain.some((case.name for case in group[1:]), 30), 800)}"
    # Unlike a fence, this cannot be closed by the text inside it.
    return f"<pre>{html.escape(text, quote=False)}</pre>\n"


def _within(budget: int, items: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for item in items:
        budget -= len(item.encode()) + 1
        if budget < 0:
            return [*kept, "", f"… and {len(items) - len(kept)} more: see report.html.", ""]
        kept.append(item)
    return [*kept, ""] if kept else []
