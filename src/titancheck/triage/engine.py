"""From a log to a diagnosis."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.triage.choice import MISSING_CHECKPOINT, root_cause
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.findings import Finding
from titancheck.triage.lines import Line, rank_named_in
from titancheck.triage.reading import UNDECODED, LogTooLarge, read_blocks, text_blocks
from titancheck.triage.signatures import Role, Signatures, load_signatures
from titancheck.triage.skimming import LONGEST_LINE, notable_lines
from titancheck.triage.timeline import Timeline
from titancheck.worker.redact import redact

_LONGEST_CAUSE = 1200
_LONGEST_CHAIN = 12
_PLUMBING = re.compile(
    r"^<|/lib/python[\d.]+/(?!(?:site|dist)-packages)|titancheck/worker/|/(?:torch|_pytest|pluggy)/"
)
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\](?!torchtitan)")
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f\x7f-\x9f{UNDECODED}]")
_NO_REASON = "The run failed, and this log does not say why. Read the logs of the other ranks and nodes."


def diagnose_file(path: Path, signatures: Signatures | None = None) -> Diagnosis:
    """A log file, compressed or not."""
    try:
        with Path(path).open("rb") as stream:
            return diagnose_blocks(read_blocks(stream), signatures)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except LogTooLarge as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def diagnose_text(text: str, signatures: Signatures | None = None) -> Diagnosis:
    return diagnose_blocks(text_blocks(text), signatures)


def diagnose_blocks(blocks: Iterable[bytes], signatures: Signatures | None = None) -> Diagnosis:
    signatures = signatures or load_signatures()
    timeline = Timeline(signatures).read(notable_lines(blocks, signatures.alarms))
    if not timeline.last_line:
        return Diagnosis("unknown", "", "The log is empty. Check that the job started, and where it writes.")
    diagnosis = _diagnose(timeline)
    in_doubt = diagnosis.kind in ("none", "unknown") or "\ufffd" in diagnosis.cause
    if timeline.garbled and in_doubt and diagnosis.signature != "not-text":
        return _with_encoding_note(diagnosis, timeline.garbled, timeline)
    return diagnosis


def _with_encoding_note(diagnosis: Diagnosis, garbled: Line, timeline: Timeline) -> Diagnosis:
    note = (
        f"Line {garbled.number} is not UTF-8, or not in the encoding that you named. "
        "Name the log's encoding, such as 'titancheck triage --encoding gb18030'."
    )
    if diagnosis.failed or timeline.completed or garbled.number <= timeline.last_step:
        return replace(diagnosis, advice=f"{diagnosis.advice} {note}".lstrip())
    # Nothing shows that the run went on, so the words that cannot be read may be its error.
    return Diagnosis("unknown", printable(garbled.text), note, line=garbled.number, signature="encoding")


def _diagnose(timeline: Timeline) -> Diagnosis:
    finding = root_cause(timeline)
    if not finding:
        unfinished = "No failure shows, but the log does not say that the run finished either."
        return Diagnosis("none", "", "" if timeline.completed else unfinished)
    signature = finding.signature
    return Diagnosis(
        kind=signature.kind,
        cause=printable(finding.line.text.strip()),
        advice=(signature.advice or _NO_REASON) + _cascade_note(finding, timeline),
        rank=_rank(finding, timeline),
        line=finding.line.number,
        transient=signature.transient and not _has_lasting_fault(timeline),
        chain=tuple(map(printable, _users_calls(finding.frames))),
        signature=signature.name,
    )


def printable(text: str) -> str:
    """Text from a log, fit to show: no secrets, no terminal controls, and not too long."""
    return _CONTROL.sub("\ufffd", redact(text[:LONGEST_LINE]))[:_LONGEST_CAUSE]


def _rank(finding: Finding, timeline: Timeline) -> int | None:
    """The rank on the line itself, else the one that the launcher saw fail first."""
    if finding.line.rank is not None:
        return finding.line.rank
    if timeline.first_to_fail is not None and rank_named_in(finding.line.text) is None:
        return timeline.first_to_fail
    exits = [each for each in timeline.sealed if each.role in (Role.EXIT, Role.KILL)]
    ranks = (rank_named_in(each.line.text) for each in (finding, *exits) if each.launch == finding.launch)
    return next((rank for rank in ranks if rank is not None), None)


def _has_lasting_fault(timeline: Timeline) -> bool:
    """A retry that passes would hide a NaN or a bug that came with the transient cause."""
    findings = timeline.sealed + timeline.pending
    return any(each.firm and each.signature.kind in ("numerics", "code") for each in findings)


def _users_calls(frames: tuple[str, ...]) -> list[str]:
    calls = [frame for frame in frames if not _PLUMBING.search(frame)]
    own = [frame for frame in calls if not _INSTALLED.search(frame)]
    return list(dict.fromkeys(own or calls))[-_LONGEST_CHAIN:]


def _cascade_note(cause: Finding, timeline: Timeline) -> str:
    if cause.signature.name not in MISSING_CHECKPOINT:
        for later in timeline.sealed + timeline.pending:
            if later.signature.name in MISSING_CHECKPOINT and later.line.number > cause.line.number:
                return f" The missing checkpoint at line {later.line.number} most likely follows from this."
    return ""
