"""Follows one launch to its end: merges its logs, and stops it on a timeout or a hang."""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path
from typing import BinaryIO

from titancheck.launch.job import Job, Running
from titancheck.launch.locks import Cancelled
from titancheck.launch.records import read_records
from titancheck.worker.protocol import Exit, Hello

_POLL_SECONDS = 0.01
_LOOK_SECONDS = 0.2
_PIECE = 1 << 20


class _Tail:
    """Copies a growing file to the case's log, whole lines at a time, each with a prefix."""

    def __init__(self, path: Path, prefix: bytes) -> None:
        self.path, self._prefix, self._offset = path, prefix, 0

    def copy(self, log: BinaryIO, to_the_end: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as source:
            source.seek(self._offset)
            while line := source.readline(_PIECE):
                if not (line.endswith(b"\n") or to_the_end or len(line) == _PIECE):
                    break
                self._offset += len(line)
                # torch prefixes its own tracebacks in the same way.
                log.write(self._prefix + line.removeprefix(self._prefix).removesuffix(b"\n") + b"\n")


def watch(
    running: Running,
    job: Job,
    log_path: Path,
    timeout: float,
    hang_timeout: float,
    cancel: threading.Event,
    local: bool,
) -> tuple[int, str, float]:
    """The exit code, why we stopped it if we did, and the seconds that it ran outside a queue."""
    tails = [_Tail(job.folder / f"rank{rank}.log", b"[rank%d]: " % rank) for rank in range(job.ranks)]
    tails.append(_Tail(job.log, b""))
    signs = [tail.path for tail in tails] + [job.folder / f"rank{rank}.jsonl" for rank in range(job.ranks)]
    began = moved = looked = time.monotonic()
    size, stopped = 0, ""
    with log_path.open("ab") as log:
        try:
            while (code := running.poll()) is None and not stopped:
                if cancel.wait(_POLL_SECONDS):
                    raise Cancelled
                if (now := time.monotonic()) - looked < _LOOK_SECONDS:
                    continue
                looked = now
                for tail in tails:
                    tail.copy(log)
                log.flush()
                if not running.started():
                    began = moved = now
                if (grown := sum(path.stat().st_size for path in signs if path.exists())) != size:
                    size, moved = grown, now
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
