"""Picks the lines of a long log that are worth reading in full."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

Alarms = Callable[[bytes], list[int]]  # the patterns that some raw lines set off

LONGEST_LINE = 4000
_OVERLAP = 500  # where a line is cut, so that the cut hides no message
_MOST_SHAPES = 200_000
_MOST_RINGS = 40  # blocks that one pattern may have read in full; the end of a log is read in any case
_CR_TO_LF = bytes.maketrans(b"\r", b"\n")


def notable_lines(blocks: Iterable[bytes], alarms: Alarms) -> Iterator[tuple[int, str]]:
    """The lines of each block with something alarming and new, of its neighbours, and of both ends."""
    seen = _SeenLines(alarms)
    held: list[tuple[int, bytes]] = []
    number, owed = 1, 2
    for block in _overlapping(blocks):
        held = [*held[-1:], (number, block)]
        number += block.count(b"\n")
        if seen.has_news(block):
            owed = 2
        if owed:
            owed -= 1
            for first, each in held:
                yield from _lines(first, each, alarms)
            held = []
    for first, each in held:
        yield from _lines(first, each, alarms)


def _overlapping(blocks: Iterable[bytes]) -> Iterator[bytes]:
    cut = b""
    for block in blocks:
        yield cut + block
        cut = b"" if block.endswith((b"\n", b"\r")) else block[-_OVERLAP:].rpartition(b"\n")[2]


class _SeenLines:
    """Long logs repeat their warnings. A line that differs from an earlier one only in numbers is no news."""

    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self._shapes: set[int] = set()
        self._rung: Counter[int] = Counter()

    def has_news(self, block: bytes) -> bool:
        if not self._heeded(block):
            return False
        shapes = list(map(hash, block.translate(_CR_TO_LF, b"0123456789abcdef ").split(b"\n")))
        if self._shapes.issuperset(shapes):
            return False
        lines = zip(block.translate(_CR_TO_LF).split(b"\n"), shapes, strict=True)
        heeded = self._heeded(b"".join(line + b"\n" for line, shape in lines if shape not in self._shapes))
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
        self._shapes.update(shapes)
        self._rung.update(heeded)
        return bool(heeded)

    def _heeded(self, raw: bytes) -> list[int]:
        return [alarm for alarm in self._alarms(raw) if self._rung[alarm] < _MOST_RINGS]


def _lines(first: int, block: bytes, alarms: Alarms) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(block.split(b"\n"), first):
        for part in line.split(b"\r"):  # a progress bar redraws itself on one line
            if len(part) > LONGEST_LINE:
                yield from ((number, window.decode(errors="ignore")) for window in _windows(part, alarms))
            elif part:
                yield number, part.decode(errors="ignore")


def _windows(line: bytes, alarms: Alarms) -> Iterator[bytes]:
    yield line[: 2 * _OVERLAP]
    for start in range(_OVERLAP, len(line), _OVERLAP):
        if alarms(window := line[start : start + 2 * _OVERLAP]):
            yield window
