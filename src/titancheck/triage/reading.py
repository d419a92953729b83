"""From a log as it was saved to blocks of clean UTF-8, in bounded memory."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

import webencodings

from titancheck.errors import UsageError

BLOCK = 64 << 10
FREE_BYTES = 50 * 10**6  # any compressed log may expand to this
MOST_EXPANSION = 200  # beyond it, to this many times its size, which real logs stay far below
_PIECE = 256  # a decompressor drops the piece in which it meets damage, and a cut log's end matters most
_COLOUR = re.compile(rb"(?:\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
_NOT_TEXT = bytes([*range(1, 7), *range(14, 27)])
_DAMAGED = b"\n[titancheck] the compressed log is damaged or cut short\n"
_BINARY = b"\n[titancheck] this file is not text\n"
# Stands for bytes that could not be decoded. U+FFFD would not do: a model's output holds it in healthy logs.
UNDECODED = "\uf8fd"
_MARK_ERRORS = "titancheck.mark"
codecs.register_error(_MARK_ERRORS, lambda error: (UNDECODED, cast(UnicodeDecodeError, error).end))


class LogTooLarge(UsageError):
    """A compressed log expands past the limit."""


def read_blocks(stream: IO[bytes], encoding: str = "utf-8") -> Iterator[bytes]:
    """The stream, decompressed and decoded. A byte-order mark overrules `encoding`."""
    source = _Source(stream)
    texts, _ = webencodings.iter_decode(_decompressed(source), encoding, errors=_MARK_ERRORS)
    yield from _blocks(text.encode() for text in texts)
    if source.damaged:  # what was read may still hold the cause, but the log can no longer pass for healthy
        yield _DAMAGED


def text_blocks(text: str) -> Iterator[bytes]:
    return _blocks(
        text[start : start + BLOCK].encode(errors="replace") for start in range(0, len(text), BLOCK)
    )


class _Source(io.RawIOBase):
    """Counts the bytes that the decompressor has taken, since a pipe has no size."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.taken = 0
        self.damaged = False
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except OSError as error:
            self.failure = error
            raise
        buffer[: len(data)] = data
        self.taken += len(data)
        return len(data)


def _decompressed(source: _Source) -> Iterator[bytes]:
    from xopen import xopen  # it loads four compression libraries

    expanded, saved = 0, io.BufferedReader(source, BLOCK)
    with xopen(saved, "rb", threads=0) as log:
        while chunk := _next_chunk(log, BLOCK if log is saved else _PIECE, source):
            expanded += len(chunk)
            if expanded > max(FREE_BYTES, MOST_EXPANSION * source.taken):
                raise LogTooLarge(
                    f"it expands past {FREE_BYTES // 10**6} MB and {MOST_EXPANSION} times its size. "
                    "If it is a real log, decompress it and pipe it to 'titancheck triage -'."
                )
            yield chunk


def _next_chunk(log: Any, piece: int, source: _Source) -> bytes:
    chunk = bytearray()
    try:
        while not source.damaged and len(chunk) < BLOCK and (data := log.read1(piece)):
            chunk += data
    except Exception:  # each format's library has its own types for damage
        if source.failure:
            raise
        source.damaged = True
    return bytes(chunk)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks without colours, which end at a line end if they can."""
    binary = None
    for block in _at_line_ends(chunks):
        if binary is None:
            controls = len(block) - len(block.translate(None, _NOT_TEXT))
            binary = controls > 8 + len(block.decode(errors="ignore")) / 25
        yield _cleaned(block)
    if binary:
        yield _BINARY


def _at_line_ends(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        if len(held) >= BLOCK:
            end = held.rfind(b"\n") + 1 or held.rfind(b"\r") + 1 or len(held)
            yield bytes(held[:end])
            del held[:end]
    if held:
        yield bytes(held)


def _cleaned(block: bytes) -> bytes:
    if b"\0" in block:
        block = block.replace(b"\0", b"")
    if not block.isascii():
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # a log copied from a web page
        block = block.replace("\N{BYTE ORDER MARK}".encode(), b"")  # logs that were joined with cat
    if b"\x1b" in block or b"^[" in block or b"#033" in block:
        block = _COLOUR.sub(b"", block)
    return block
