"""The ends of the logs, which go into the HTML page so that it stands alone."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from titancheck.report.clean import clean_text
from titancheck.report.model import CaseResult

PAGE_BYTES = 3_000_000
FAILED_BYTES, OTHER_BYTES = 24_000, 3_000
_RUN_UP = 4_096  # read before the excerpt, so that a secret across its start is still recognised


@dataclass(frozen=True)
class Excerpt:
    label: str
    path: str
    text: str  # empty where the file is gone, or the page has no room left
    whole: bool


def excerpts(cases: Sequence[CaseResult], folder: Path) -> list[list[Excerpt]]:
    """For each case, its logs. Earlier cases are served first, so failures should lead."""
    room, found = PAGE_BYTES, []
    for case in cases:
        most = FAILED_BYTES if case.status in ("failed", "flaky") else OTHER_BYTES
        mine = []
        for label, path in _logs_of(case):
            text, whole = _tail(folder / path, most) if room > 0 else ("", False)
            room -= len(text)
            mine.append(Excerpt(label, path, text, whole))
        found.append(mine)
    return found


def _logs_of(case: CaseResult) -> Iterator[tuple[str, str]]:
    if case.log:
        yield "whole case", case.log
    for span in case.spans:
        yield from ((f"{span.label} · rank {rank}", path) for rank, path in enumerate(span.rank_logs) if path)
    yield from ((f"attempt {n}", attempt.log) for n, attempt in enumerate(case.attempts, 1) if attempt.log)


def _tail(path: Path, most: int) -> tuple[str, bool]:
    try:
        with path.open("rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - most - _RUN_UP, 0))
            raw = file.read(most + _RUN_UP)
    except OSError:
        return "", False
    text = clean_text(raw.decode(errors="replace"), most=4 * len(raw))
    if start == 0:
        return text, True
    text = text[_RUN_UP // 2 :][-most:]
    return text.partition("\n")[2] or text, False
