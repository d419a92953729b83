"""Triage of many inputs at once: files, folders, JUnit XML and standard input."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from titancheck.errors import UsageError
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.engine import diagnose_blocks, diagnose_text, printable
from titancheck.triage.junit import failed_tests, is_junit
from titancheck.triage.reading import read_blocks
from titancheck.triage.signatures import Signatures

STDIN = "-"
_LOG_WORDS = {"log", "out", "err", "txt", "xml", "stdout", "stderr"}


@dataclass(frozen=True)
class Triaged:
    file: str
    diagnosis: Diagnosis
    tests: tuple[tuple[str, Diagnosis], ...] = ()  # the failed tests of a JUnit file
    follows: str | None = None  # the input whose failure left this one without its checkpoint


def triage_paths(paths: Sequence[str], signatures: Signatures) -> list[Triaged]:
    names = dict.fromkeys(name for path in paths for name in _expand(path))
    return [_triage(name, signatures) for name in names]


def _expand(name: str) -> Iterator[str]:
    path = Path(name)
    if name == STDIN or (path.exists() and not path.is_dir()):
        yield name
    elif name and path.is_dir():
        logs = [each for each in sorted(path.rglob("*")) if _is_log(each, path)]
        if not logs:
            raise UsageError(
                f"no .log, .out, .err, .txt or .xml file under {name}. Name the files themselves."
            )
        yield from map(str, logs)
    else:
        raise UsageError(f"no such file or folder: '{name}'. Check the path; '-' reads standard input.")


def _is_log(path: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return not hidden and not _LOG_WORDS.isdisjoint(path.name.lower().split(".")[-3:]) and path.is_file()


def _triage(name: str, signatures: Signatures) -> Triaged:
    if name == STDIN:
        return _triage_stream(name, sys.stdin.buffer, signatures)
    try:
        with Path(name).open("rb") as stream:
            return _triage_stream(name, stream, signatures)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}. Check its permissions.") from None


def _triage_stream(name: str, stream: IO[bytes], signatures: Signatures) -> Triaged:
    rest = read_blocks(stream)
    start = list(itertools.islice(rest, 2))
    blocks = itertools.chain(start, rest)
    if not is_junit(b"".join(start)):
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
