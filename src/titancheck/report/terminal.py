"""Failures and the closing summary, as plain lines."""

import os
import shlex
from pathlib import Path

from titancheck.report import explain, gate
from titancheck.report.clean import clean, clean_case, clean_text, inert, shorten
from titancheck.report.model import CaseResult, Results

WIDEST = 600  # the log has the rest of a longer line
MOST_REASONS = 20


def describe_failure(case: CaseResult, folder: Path) -> str:
    case = clean_case(case)
    head = f"{explain.status_words(case.status).upper()} {case.name}"
    body = [shorten(line, WIDEST) for line in explain.account(case)]
    pointers = [
        f"reproduce: {repro_command(case, folder)}" if case.repro else "",
        f"log: {shown(folder / case.log)}" if case.log else "",
    ]
    body.append("        ".join(filter(None, pointers)))
    title = " · ".join(filter(None, [head, explain.label(case)]))
    return inert("\n".join([title, *(f"  {line}" for line in body if line)]))


def summary_lines(results: Results, folder: Path) -> list[str]:
    results = clean(results)
    lines = []
    for first, *others in explain.failure_groups(results):
        lines += describe_failure(first, folder).split("\n")
        if others:
            lines.append(f"  same cause: {explain.some(case.name for case in others)}")
    lines += [f"{name}: {shorten(text, WIDEST)}" for name, text in explain.changes(results).items()]
    for heading, groups in explain.asides(results):
        for reason, names in list(groups.items())[:MOST_REASONS]:
            lines.append(f"{heading.upper()} {explain.some(names)} · {shorten(reason, WIDEST)}")
        if len(groups) > MOST_REASONS:
            lines.append(f"{heading.upper()} for {len(groups) - MOST_REASONS} more reasons: see results.json")
    lines += [f"note: {note}" for note in results.notes]
    for name, stack in explain.stacks(results).items():
        lines.append(
            f"stack: {name} {stack.get('version', '')}" + (f" at {p}" if (p := stack.get("path")) else "")
        )
    lines += [f"{name}: {text}" for name, text in explain.evidence(results, most=8).items()]
    lines += filter(None, [explain.caveat(results)])
    lines += [f"PROBLEM {problem}" for problem in gate.problems(results)]
    page = next((folder / name for name in ("report.html", "summary.md") if (folder / name).is_file()), None)
    lines += [f"report: {shown(page)}"] if page else []
    verdict = f"{explain.title(results)} {explain.verdict(results).upper()}: {explain.tally(results)}"
    return list(map(inert, [*lines, f"{verdict} in {explain.duration(results.seconds)}"]))


def repro_command(case: CaseResult, folder: Path) -> str:
    path = shown(folder / case.repro)
    return f"sh {shlex.quote('./' + path if path.startswith('-') else path)}"


def shown(path: Path) -> str:
    """Relative where the path lies under the working folder, so that it is short and can be pasted."""
    path = Path(os.path.normpath(path.absolute()))
    return clean_text(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
