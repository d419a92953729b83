"""Follows one launch to its end: merges its logs, and stops it on a timeout or a hang."""

import contextlib
import fcntl
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from titancheck.launch.console import Console
from titancheck.launch.job import Job, Running
from titancheck.launch.locks import Cancelled
from titancheck.launch.records import read_records
from titancheck.worker.logfile import HEAD_BYTES
from titancheck.worker.protocol import PAUSED, Exit, Hello

_POLL_SECONDS = 0.01
_LOOK_SECONDS = 0.2
_LAST_WORDS_SECONDS = 3.0


class _Tail:
    """Copies a growing file to the case's log, whole lines at a time, each with a prefix."""

    def __init__(self, path: Path, prefix: bytes, echo: Callable[[bytes], None] | None) -> None:
        self.path, self._prefix, self._offset, self._echo = path, prefix, 0, echo

    def copy(self, log: BinaryIO, to_the_end: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as source:
            if to_the_end:
                _await_writer(source)
            source.seek(self._offset)
            # Past its head, a log is rewritten until the end.
            text = source.read(-1 if to_the_end else max(HEAD_BYTES - self._offset, 0))
            text = text if to_the_end else text[: text.rfind(b"\n") + 1]
            self._offset += len(text)
            if text:  # torch prefixes its own tracebacks in the same way
                lines = (b"\n" + text.removesuffix(b"\n")).replace(b"\n" + self._prefix, b"\n")
                lines = lines.replace(b"\n", b"\n" + self._prefix)[1:] + b"\n"
                log.write(lines)
                if self._echo:
                    self._echo(lines)


def is_paused(folder: Path) -> bool:
    """Whether a rank of that launch is in the debugger."""
    return any(folder.glob(f"{PAUSED}*"))


def _await_writer(source: BinaryIO) -> None:
    """A child that a rank left behind may hold its output open for ever."""
    deadline = time.monotonic() + _LAST_WORDS_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            time.sleep(0.002)


def watch(
    running: Running,
    job: Job,
    log_path: Path,
    timeout: float,
    hang_timeout: float,
    cancel: threading.Event,
    local: bool,
    cold: bool = False,
    console: Console = Console(),
) -> tuple[int, str, float]:
    """The exit code, why we stopped it if we did, and the seconds that it ran outside a queue and a debugger.

    A `cold` launch gets `hang_timeout` more for its imports, which cost a forked one nothing.
    """
    tails = [
        _Tail(job.folder / f"rank{rank}.log", b"[rank%d]: " % rank, console.echo) for rank in range(job.ranks)
    ]
    tails.append(_Tail(job.log, b"", console.echo))
    signs = [tail.path for tail in tails] + [job.folder / f"rank{rank}.jsonl" for rank in range(job.ranks)]
    began = moved = looked = launched = time.monotonic()
    seen, stopped = 0, ""
    with log_path.open("ab") as log:
        try:
            while (code := running.poll()) is None and not stopped:
                if cancel.wait(_POLL_SECONDS):
                    raise Cancelled
                if (now := time.monotonic()) - looked < _LOOK_SECONDS:
                    continue
                if console.terminal and is_paused(job.folder):
                    began, moved = began + now - looked, now
                looked = now
                for tail in tails:
                    tail.copy(log)
                log.flush()
                if not running.started():
                    began = moved = now
                cold = cold and now - launched < hang_timeout and not read_records("", job.folder, 1).resolved
                if cold:
                    began = now
                if (written := sum(path.stat().st_mtime_ns for path in signs if path.exists())) != seen:
                    seen, moved = written, now
                if now - began > timeout:
                    stopped = "the case ran out of time"
                elif now - moved > hang_timeout:
                    stopped = f"no rank made progress for {hang_timeout:g} s"
                if stopped and local:
                    _dump_stacks(job)
        finally:
            running.stop()
            for tail in tails:
                tail.copy(log, to_the_end=True)
    return (1 if code is None else code), stopped, time.monotonic() - began


def _dump_stacks(job: Job) -> None:
    """TERM makes a rank dump its stack too, but by then a peer's death may have moved it on."""
    for rank in read_records("", job.folder, job.ranks).ranks:
        if (hello := rank.last(Hello)) and not rank.last(Exit):
            with contextlib.suppress(OSError):
                os.kill(hello.pid, signal.SIGUSR1)
    time.sleep(0.3)
