"""Chooses the root cause among the findings of a log."""

import re
from dataclasses import replace

from titancheck.triage.evidence import UNRECOGNISED
from titancheck.triage.findings import Finding
from titancheck.triage.lines import Level, rank_named_in
from titancheck.triage.signatures import Role
from titancheck.triage.timeline import Timeline

MISSING_CHECKPOINT = ("checkpoint-missing", "checkpoint-file-missing")
_LAST_WORDS = 8  # a doubtful error this close to the end of a log is what ended it
_VERY_LAST_WORDS = 3
_LINES_A_FRAME = 3
# Programs print that one of these is missing, and go on.
_OFTEN_OPTIONAL = ("checkpoint-missing", "data-missing", "module-missing", "name-missing", "library-missing")
_DIGITS = re.compile(r"\d+")
_NAMES_A_SIGNAL = re.compile(r"\bSIG[A-Z]|Segmentation|Killed|Bus error|Illegal")
_OWN_ERRORS = (Role.CAUSE, Role.GENERIC, Role.FALLBACK)


def root_cause(timeline: Timeline) -> Finding | None:
    """None if the run did not fail."""
    findings = sorted(timeline.sealed + timeline.pending, key=lambda finding: finding.line.number)
    if not timeline.sealed and not any(_proves_failure(finding, timeline) for finding in findings):
        return None
    best = _best(findings, timeline.first_to_fail)
    if best.signature.name in MISSING_CHECKPOINT:
        earlier = [finding for finding in timeline.sealed if finding.launch < best.launch]
        if any(finding.role in (Role.EXIT, Role.KILL) for finding in earlier):
            best = _best(earlier, timeline.first_to_fail)
    if best.role is Role.EXIT and timeline.outlived:
        return timeline.outlived  # buffered output can put a process's last steps after its traceback
    return best


def _proves_failure(finding: Finding, timeline: Timeline) -> bool:
    """Whether a log in which no launcher reports a failure shows one all the same."""
    if finding.role is Role.SYMPTOM:
        return True
    if timeline.completed:  # processes complain as they shut down
        known = finding.role in (Role.CAUSE, Role.GENERIC)
        raised = finding.reached_top or (known and finding.firm and bool(finding.frames))
        return raised and finding.role is not Role.ECHO
    trained_on = any(kind == "steps" for kind, _ in +finding.later)
    maybe_caught = finding.role is Role.FALLBACK and bool(finding.frames) and not finding.reached_top
    if finding.firm and not finding.survived and not (trained_on and maybe_caught):
        return True
    if trained_on:
        return False
    to_end = timeline.last_line - finding.line.number
    if finding.frames:
        return not finding.survived or to_end < 5 * _LAST_WORDS
    if finding.role in (Role.CLUE, Role.ECHO) or "NCCL WARN" in finding.line.text:
        return not finding.survived  # nothing follows but more complaints, so the run hung or was cut short
    if finding.vague and finding.line.level is Level.PLAIN:
        return to_end < _VERY_LAST_WORDS
    if finding.line.level is Level.PLAIN and finding.signature.name in _OFTEN_OPTIONAL:
        return to_end == 0
    return to_end < _LAST_WORDS or (not finding.survived and not finding.vague)


def _first_failure(findings: list[Finding], first_to_fail: int | None) -> Finding:
    """The earliest of the best standing. Ranks print late, so the launcher's word on the order counts."""
    best = min(findings, key=lambda finding: (_standing(finding), finding.line.number))
    if first_to_fail is None or best.line.rank is None or best.role is Role.ECHO:
        return best
    rivals = (each for each in findings if (_standing(each), each.launch) == (_standing(best), best.launch))
    named = next((each for each in rivals if each.line.rank == first_to_fail), best)
    return best if named.signature.kind == best.signature.kind else named


def _best(findings: list[Finding], first_to_fail: int | None) -> Finding:
    best = _first_failure(findings, first_to_fail)
    if not best.frames:  # a report may quote the exception above its traceback
        best = next((each for each in findings if each.frames and each.line.text == best.line.text), best)
    if best.vague and not best.frames:
        best = _start_of_entry(best, findings)
    elif best.role is Role.CAUSE:
        best = _first_telling(best, findings)
    if best.role is Role.KILL:  # a signal's name says more than its number
        alike = (each for each in findings if each.signature is best.signature)
        return next((each for each in alike if _NAMES_A_SIGNAL.search(each.line.text)), best)
    if best.role is Role.GENERIC or best.signature is UNRECOGNISED or best.vague:
        explanations = [each for each in findings if _explains(each, best)]
        return min(explanations, key=lambda finding: finding.role is not Role.CAUSE, default=best)
    if best.role is Role.FALLBACK and "NoneType" in best.line.text:
        return next((each for each in findings if _left_nothing(each, best)), best)
    if best.role is Role.ECHO:
        spoke = {finding.line.rank for finding in findings if finding.role is Role.ECHO}
        first = next((finding for finding in findings if finding.signature.name == "rank-died"), None)
        if first and best.signature.weak and rank_named_in(first.line.text) not in spoke:
            return first  # the peer that the others lost
    return best


def _start_of_entry(finding: Finding, findings: list[Finding]) -> Finding:
    """Native libraries log an error once for each caller that it passes, innermost first."""
    first = finding
    for each in reversed(findings):
        adjoins = each.line.number == first.line.number - 1 and each.line.source == first.line.source
        if adjoins and each.vague and not each.frames and each.signature.name != "cut-off":
            first = each
    return replace(finding, line=first.line) if first.signature is UNRECOGNISED else first


def _first_telling(finding: Finding, findings: list[Finding]) -> Finding:
    """Ranks without prefixes tear each other's tracebacks, so the first to speak may have only a line."""
    for each in findings:
        same_place = (each.launch, each.line.rank) == (finding.launch, finding.line.rank)
        same_words = _DIGITS.sub("", each.line.text) == _DIGITS.sub("", finding.line.text)
        if same_place and same_words and not each.survived:
            return replace(finding, line=each.line)
    return finding


def _explains(finding: Finding, vague: Finding) -> bool:
    if finding.role is Role.CLUE:
        if finding.signature.upstream and finding.line.number < vague.line.number:
            return vague.role is Role.GENERIC
        return vague.role is Role.GENERIC and finding.signature.kind in (
            vague.signature.kind,
            "out_of_memory",
        )
    remark = not finding.firm and finding.signature.kind in ("checkpoint", "dependency")
    if finding.signature.weak or (remark and vague.signature.kind == "device"):
        return False  # a file that was missed at start-up makes no kernel fail
    near = abs(finding.line.number - vague.line.number) < _LAST_WORDS
    return (
        finding.role is Role.CAUSE and not finding.survived and (finding.firm or near or not finding.frames)
    )


def _left_nothing(finding: Finding, stumble: Finding) -> bool:
    """Whether a loader printed its complaint and returned None, which its caller then tripped over."""
    gap = stumble.line.number - finding.line.number - _LINES_A_FRAME * len(stumble.frames)
    said_before = finding.line.number < stumble.line.number and gap < _LAST_WORDS
    return said_before and finding.role is Role.CAUSE and finding.signature.kind in ("data", "checkpoint")


def _standing(finding: Finding) -> int:
    """Lower is more likely the root cause."""
    role, signature, live = finding.role, finding.signature, not finding.survived
    own_error = role in _OWN_ERRORS and not finding.vague
    echo = role is Role.ECHO and signature.kind != "unknown"
    ladder = (
        live and finding.firm and (own_error or role is Role.CLUE),
        live and role is Role.CAUSE and not finding.frames,
        role is Role.KILL,
        role in (Role.SYMPTOM, Role.CLUE),
        live and own_error,
        echo and finding.firm and not signature.weak,
        echo and finding.firm,
        own_error and (finding.firm or bool(finding.frames)),
        live and echo and not signature.weak,
        live and echo,
        signature.name == "titancheck-hang",
        live and finding.vague and signature.kind != "unknown",
        live and finding.vague and finding.line.level is not Level.PLAIN and not finding.frames,
        live and role is Role.ECHO and signature.name != "stack-dump",
        role is Role.EXIT and not signature.weak,
        role is Role.EXIT,
        role is Role.ECHO,
        signature.name != "cut-off",
        bool(finding.frames),
        True,
    )
    return ladder.index(True)
