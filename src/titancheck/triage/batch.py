"""Triage of many inputs at once: files, folders, JUnit XML and standard input."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.engine import diagnose_blocks, diagnose_text, printable
from titancheck.triage.folders import Unread, find_logs
from titancheck.triage.junit import failed_tests, recognise_junit
from titancheck.triage.reading import LogTooLarge, read_blocks
from titancheck.triage.signatures import Signatures

STDIN = "-"


@dataclass(frozen=True)
class Triaged:
    file: str
    diagnosis: Diagnosis
    tests: tuple[tuple[str, Diagnosis], ...] = ()  # the failed tests of a JUnit file
    follows: str | None = None  # the input whose failure left this one without its checkpoint


def triage_paths(
    paths: Sequence[str], signatures: Signatures, encoding: str
) -> tuple[list[Triaged], list[Unread]]:
    """Each file is in one list or the other."""
    names: list[str] = []
    unread: list[Unread] = []
    for path in paths:
        logs, others = _expand(path)
        names += logs
        unread += others
    named = dict.fromkeys(names)
    unread = [each for each in dict.fromkeys(unread) if each.file not in named]
    results = []
    for name in named:
        try:
            results.append(_triage(name, signatures, encoding))
        except OSError as error:
            unread.append(
                Unread(name, f"{error.strerror}. Check the file and its permissions.", is_error=True)
            )
        except LogTooLarge as error:
            unread.append(Unread(name, str(error), is_error=True))
    return results, unread


def _expand(name: str) -> tuple[list[str], list[Unread]]:
    path = Path(name)
    try:
        if name == STDIN or (path.exists() and not path.is_dir()):
            return [name], []
        if not name or not path.is_dir():
            raise UsageError(f"no such file or folder: '{name}'. Check the path; '-' reads standard input.")
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}. Check the path.") from None
    logs, unread = find_logs(path)
    if not logs and not any(each.is_error for each in unread):
        reason = "no .log, .out, .err, .txt or .xml file is under it. Name the files themselves."
        unread.append(Unread(name, reason, is_error=True))
    return logs, unread


def _triage(name: str, signatures: Signatures, encoding: str) -> Triaged:
    if name == STDIN:
        return _triage_blocks(name, read_blocks(sys.stdin.buffer, encoding), signatures)
    with Path(name).open("rb") as stream:
        return _triage_blocks(name, read_blocks(stream, encoding), signatures)


def _triage_blocks(name: str, blocks: Iterator[bytes], signatures: Signatures) -> Triaged:
    is_junit, blocks = recognise_junit(blocks)
    if not is_junit:
        return Triaged(name, diagnose_blocks(blocks, signatures))
    tests = tuple(
        (printable(test), _diagnose_test(message, text, signatures))
        for test, message, text in failed_tests(blocks)
    )
    known = [diagnosis for _, diagnosis in tests if diagnosis.kind != "unknown"]
    first = known[0] if known else tests[0][1] if tests else Diagnosis("none", "", "")
    return Triaged(name, first, tests)


def _diagnose_test(message: str, text: str, signatures: Signatures) -> Diagnosis:
    diagnosis = diagnose_text(text, signatures)
    if diagnosis.failed and diagnosis.cause:
        return replace(diagnosis, line=None)  # a line of the extracted text is no line of the file
    cause = printable(message.strip().partition("\n")[0])
    return Diagnosis("unknown", cause, "The report says no more than this. Read the test's own log.")
