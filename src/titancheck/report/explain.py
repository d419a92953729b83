"""The words for a case and a run, which the terminal, JUnit, Markdown and HTML share."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from titancheck import wording
from titancheck.checks.verdict import Verdict
from titancheck.report import gate
from titancheck.report.model import CaseResult, Results
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.grouping import cause_key

CPU_CAVEAT = "This run used the CPU: it proves nothing about device kernels or device collectives."
ON_BASE = {
    "new": "new: it does not fail on the base commit",
    "failing": "not new: it fails on the base commit for the same cause",
    "failing_differently": "it fails on the base commit too, for another cause",
    "unknown": "unknown: it could not be run on the base commit",
}


def status_words(status: str) -> str:
    return status.replace("_", " ")


def duration(seconds: float) -> str:
    for limit, size, unit in ((100, 1, "s"), (6000, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 86_400:.1f} days"


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def verdict(results: Results) -> str:
    if gate.is_green(results):
        return "passed"
    return "failed" if results.complete else "incomplete"


def tally(results: Results) -> str:
    counts = {**gate.counts(results), "left out": results.left_out}
    return ", ".join(f"{n} {status_words(status)}" for status, n in counts.items() if n) or "no cases"


def title(results: Results) -> str:
    return results.suite + (" (shard {}/{})".format(*results.shard) if results.shard else "")


def diagnosis(case: CaseResult) -> Diagnosis | None:
    """Triage, unless it found the log healthy, as it is when only the numbers are wrong."""
    return case.triage if case.triage and case.triage.kind != "none" else None


def deviations(case: CaseResult) -> list[Verdict]:
    """The checks that gave the case its status."""
    wanted = "known_defect" if case.status == "known_defect" else "failed"
    return [check for check in case.checks if check.status == wanted]


def label(case: CaseResult) -> str:
    """Such as "parity · step 1" or "completes · out_of_memory · rank 1"."""
    checks, found = deviations(case), diagnosis(case)
    parts = [", ".join(dict.fromkeys(check.name for check in checks))]
    if checks and checks[0].step is not None:
        parts.append(f"step {checks[0].step}")
    if found:
        parts += [found.kind, "" if found.rank is None else f"rank {found.rank}"]
    return " · ".join(part for part in parts if part)


def cause(case: CaseResult) -> str:
    """One line."""
    found, checks = diagnosis(case), deviations(case)
    if found and found.cause and (found.kind != "unknown" or not checks):
        return first_line(found.cause)
    if checks and case.status == "failed":
        return first_line(checks[0].detail)
    if case.blocked_by and not case.reason:
        return f"blocked by {case.blocked_by}"
    # pytest starts its account of a failure with source code, and marks the error with "E".
    errors = [line[1:] for line in case.reason.splitlines() if line.startswith("E  ")]
    return first_line(errors[0] if errors else case.reason or (checks[0].detail if checks else ""))


def advice(case: CaseResult) -> str:
    if found := diagnosis(case):
        return found.advice
    if case.blocked_by:
        return f"Fix {case.blocked_by} first."
    if deviations(case) and case.repro:
        return "Run its repro.sh, and start from the first difference that the check names."
    return ""


def account(case: CaseResult) -> list[str]:
    """Why the case did not pass, in full."""
    checks, found = deviations(case), diagnosis(case)
    lines = []
    for check in checks:
        lines += (f"{check.name}: {check.detail}" if len(checks) > 1 else check.detail).splitlines()
    if case.reason and case.reason not in "\n".join(lines):
        lines += case.reason.splitlines()
    if found:
        if found.cause not in "\n".join(lines):
            lines += found.cause.splitlines()
        lines += [f"  at {call}" for call in found.chain]
        if found.advice:
            lines += f"next: {found.advice}".splitlines()
    if case.status == "failed":
        lines += overrides(case)
    if case.on_base:
        lines.append(f"base: {ON_BASE.get(case.on_base, case.on_base)}")
    return lines + attempts(case)


def overrides(case: CaseResult) -> list[str]:
    if len(case.overrides) > 1:
        return [f"overrides of run {number}: {run or 'none'}" for number, run in enumerate(case.overrides, 1)]
    return [f"overrides: {run}" for run in case.overrides if run]


def attempts(case: CaseResult) -> list[str]:
    return [
        f"attempt {number} failed" + (f": {first_line(attempt.triage.cause)}" if attempt.triage else "")
        for number, attempt in enumerate(case.attempts, 1)
    ]


def with_status(results: Results, *statuses: str) -> list[CaseResult]:
    return [case for case in results.cases if case.status in statuses]


def failure_groups(results: Results) -> list[list[CaseResult]]:
    """The failed cases, those that share a cause together."""
    groups: dict[Hashable, list[CaseResult]] = {}
    for case in with_status(results, "failed"):
        found = diagnosis(case)
        # cause_key ignores numbers, but gradients of 0.5 × and of 512 × are two faults.
        vague = not found or found.kind in ("unknown", "numerics")
        by_log = None if vague or any(cause(case) == first_line(c.detail) for c in case.checks) else found
        shared = cause_key(by_log) if by_log else (label(case), cause(case))
        groups.setdefault((shared, case.on_base), []).append(case)
    return list(groups.values())


def by_reason(results: Results, status: str) -> dict[str, list[str]]:
    """The names of the cases with this status, by their one-line reason."""
    groups: dict[str, list[str]] = {}
    for case in with_status(results, status):
        reason = "; ".join(attempts(case)) if status == "flaky" else cause(case)
        groups.setdefault(reason or "no reason given", []).append(case.name)
    return groups


def skipped_checks(results: Results) -> dict[str, list[str]]:
    """Checks that did not run in a case that is green, which a reader could take for proof."""
    groups: dict[str, list[str]] = {}
    for case in with_status(results, *gate.PASSED, "known_defect"):
        for check in case.checks:
            if check.status == "not_run":
                groups.setdefault(f"{check.name}: {first_line(check.detail)}", []).append(case.name)
    return groups


def warnings(results: Results) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for case in results.cases:
        for text in case.warnings:
            groups.setdefault(text, []).append(case.name)
    return groups


def changes(results: Results) -> dict[str, str]:
    """For each case that was held against another side: identical, within rounding, or changed and where."""
    verdicts = (
        (case.name, check) for case in results.cases for check in case.checks if check.name == "unchanged"
    )
    return {name: first_line(check.detail) for name, check in verdicts if check.status != "not_run"}


def asides(results: Results) -> list[tuple[str, dict[str, list[str]]]]:
    """What is neither a failure nor a plain pass: a heading, and case names by reason."""
    sections = [
        (status_words(s), by_reason(results, s)) for s in ("blocked", "flaky", "known_defect", "not_run")
    ]
    sections += [("check not run", skipped_checks(results)), ("warning", warnings(results))]
    return [section for section in sections if section[1]]


def exercised(results: Results) -> dict[str, dict[str, list[str]]]:
    """For layouts, converters and emulated operators: the cases that ran each."""
    found: dict[str, dict[str, list[str]]] = {"layouts": {}, "converters": {}, "emulated operators": {}}
    for case in with_status(results, *gate.RAN):
        evidence = case.evidence
        kinds = (evidence.layouts, evidence.converters, evidence.emulated)
        for items, names in zip(found.values(), kinds, strict=True):
            for name in dict.fromkeys(names):
                items.setdefault(name, []).append(case.name)
    return {kind: dict(sorted(items.items())) for kind, items in found.items() if items}


def evidence(results: Results, most: int = 1000) -> dict[str, str]:
    """What a pass proves."""
    backend, device = results.environment.get("backend"), results.environment.get("device_name")
    rows = {
        "backend": f"{backend} ({device})"
        if backend and device and str(device).lower() != backend
        else backend,
        "commit": commits(results),
        "checks passed": ", ".join(f"{name} ×{n}" for name, n in gate.passed_checks(results).items()),
        **{kind: some(items, most) for kind, items in exercised(results).items()},
    }
    return {name: str(text) for name, text in rows.items() if text}


def commits(results: Results) -> str:
    return ", ".join(f"{name} {commit}" for name, commit in table(results.environment, "commits").items())


def caveat(results: Results) -> str:
    return CPU_CAVEAT if results.environment.get("backend") == "cpu" else ""


def versions(results: Results) -> dict[str, str]:
    python = results.environment.get("python")
    found = {"python": python, **table(results.environment, "versions")}
    found |= {name: stack.get("version") for name, stack in stacks(results).items()}
    return {name: str(version) for name, version in found.items() if version}


def stacks(results: Results) -> dict[str, Mapping[str, Any]]:
    found = table(results.environment, "stacks")
    return {name: table(found, name) for name in found}


def some(names: Iterable[str], most: int = 8) -> str:
    return wording.some(list(names), most)


def table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return parent[key] if isinstance(parent.get(key), Mapping) else {}
