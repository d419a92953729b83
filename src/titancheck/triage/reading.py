"""From a stream of any size and encoding to the numbered lines that are worth reading, in bounded memory."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

Alarms = Callable[[bytes], list[int]]  # the patterns that some raw lines set off

BLOCK = 64 << 10
LONGEST_LINE = 4000
_OVERLAP = 500  # where a line is cut, so that the cut hides no message
_MOST_SHAPES = 200_000
_MOST_RINGS = 40  # blocks that one pattern may have read in full; the end of a log is read in any case
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_COLOUR = re.compile(rb"(?:\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
_NOT_TEXT = bytes([*range(1, 7), *range(14, 27)])
_CR_TO_LF = bytes.maketrans(b"\r", b"\n")


def read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream as UTF-8, decompressed and without colours, in blocks that end at a line end if they can."""
    rest, binary = b"", None
    for chunk in _from_utf16(_decompressed(stream)):
        if binary is None:
            binary = len(chunk) - len(chunk.translate(None, _NOT_TEXT)) > 8 + len(chunk) / 25
        block = rest + chunk
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if end:
            block, rest = block[:end], block[end:]
        elif len(block) < BLOCK:
            rest = block
            continue
        else:
            rest = block[-_OVERLAP:]
        yield _cleaned(block)
    if rest:
        yield _cleaned(rest)
    if binary:
        yield b"\n[titancheck] this file is not text\n"


def notable_lines(blocks: Iterable[bytes], alarms: Alarms) -> Iterator[tuple[int, str]]:
    """The lines of each block with something alarming and new, of its neighbours, and of both ends."""
    news = _News(alarms)
    held: list[tuple[int, bytes]] = []
    number, owed = 1, 2
    for block in blocks:
        held = [*held[-1:], (number, block)]
        number += block.count(b"\n")
        if news.found_in(block):
            owed = 2
        if owed:
            owed -= 1
            for first, each in held:
                yield from _lines(first, each, alarms)
            held = []
    for first, each in held:
        yield from _lines(first, each, alarms)


class _News:
    """Long logs repeat their warnings. A line that differs from an earlier one only in numbers is no news."""

    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self._shapes: set[int] = set()
        self._rung: Counter[int] = Counter()

    def found_in(self, block: bytes) -> bool:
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
                yield from ((number, _decoded(window)) for window in _windows(part, alarms))
            elif part:
                yield number, _decoded(part)


def _windows(line: bytes, alarms: Alarms) -> Iterator[bytes]:
    yield line[: 2 * _OVERLAP]
    for start in range(_OVERLAP, len(line), _OVERLAP):
        if alarms(window := line[start : start + 2 * _OVERLAP]):
            yield window


def _decoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        pass
    try:
        return line.decode("gb2312")  # strict enough that stray bytes seldom pass for Chinese
    except UnicodeDecodeError:
        return line.decode(errors="replace")


def _cleaned(block: bytes) -> bytes:
    if b"\0" in block:
        block = block.replace(b"\0", b"")
    if not block.isascii():
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # a log copied from a web page
    if b"\x1b" in block or b"^[" in block or b"#033" in block:
        block = _COLOUR.sub(b"", block)
    return block


def _decompressed(stream: IO[bytes]) -> Iterator[bytes]:
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    magic = buffered.peek(8)
    opener = next((opener for start, opener in _COMPRESSIONS.items() if magic.startswith(start)), None)
    if not opener:
        yield from iter(lambda: buffered.read(BLOCK), b"")
        return
    archive, chunk = opener(buffered), b""
    try:
        while piece := archive.read1(BLOCK):
            chunk += piece
            if len(chunk) >= BLOCK:
                yield chunk
                chunk = b""
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        # What was read may still hold the cause, but the log can no longer pass for healthy.
        chunk += b"\n[titancheck] the compressed log is damaged or cut short\n"
    yield chunk


def _from_utf16(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    encoding = _utf16_flavour(first[:400])
    if not encoding:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    yield decoder.decode(first).encode()
    yield from (decoder.decode(chunk).encode() for chunk in chunks)


def _utf16_flavour(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 3:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
