"""The way into every log: secrets are masked, and a flood loses its middle. As a script it takes a path."""

import contextlib
import fcntl
import os
import runpy
import select
import signal
import sys
import time

HEAD_BYTES = TAIL_BYTES = 2 << 20
_LONGEST_SECRET = 1 << 14  # so much of an unfinished line is held back


class Log:
    """Writing never raises: the process that feeds it must not block because the disk is full."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_SH)  # a reader takes it to wait for the end
        # By path, since this file also runs alone. Not pathlib, which would slow each rank's start.
        self._redactor = runpy.run_path(__file__.removesuffix("logfile.py") + "redact.py")["redactor"]()
        self._pending, self._taken, self._dropped = b"", 0, 0
        self._head_end, self._shown = -1, 0.0

    def copy(self, source: int) -> None:
        """Until the last writer has closed it."""
        while True:
            if not select.select([source], [], [], 1)[0]:
                self._show_tail()
            elif piece := os.read(source, 1 << 20):
                self._take(piece)
            else:
                break
        self._show_tail()
        if self._head_end < 0:
            self._write(self._masked(self._pending))
        os.close(self._file)

    def _take(self, piece: bytes) -> None:
        self._pending += piece
        if self._taken >= HEAD_BYTES:
            if (excess := len(self._pending) - TAIL_BYTES) > TAIL_BYTES // 4:
                self._pending, self._dropped = self._pending[excess:], self._dropped + excess
            if time.monotonic() - self._shown > 1:
                self._show_tail()
            return
        text, end = self._pending, max(self._pending.rfind(b"\n"), self._pending.rfind(b"\r")) + 1
        if len(text) - end > 4 * _LONGEST_SECRET:
            text = self._masked(text)
            end = len(text) - _LONGEST_SECRET
        self._write(self._masked(text[:end]))
        self._pending, self._taken = text[end:], self._taken + end

    def _show_tail(self) -> None:
        if self._taken < HEAD_BYTES:
            return
        if self._head_end < 0:
            self._head_end = os.fstat(self._file).st_size
        text = self._masked(self._pending)
        if self._dropped:  # the cut may have halved a secret
            text = text[text.find(b"\n", _LONGEST_SECRET) + 1 or _LONGEST_SECRET :]
            text = (
                b"\n[titancheck] about %d MB of output are left out here\n" % -(-self._dropped >> 20) + text
            )
        with contextlib.suppress(OSError):
            os.ftruncate(self._file, self._head_end)
        self._write(text)
        self._shown = time.monotonic()

    def _masked(self, raw: bytes) -> bytes:
        return bytes(
            self._redactor(raw.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
        )

    def _write(self, raw: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._file, raw)


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGINT):  # a rank's last words come after these
        signal.signal(number, signal.SIG_IGN)
    log = Log(sys.argv[1])
    os.close(1)  # tells the rank that the lock is held
    log.copy(0)
