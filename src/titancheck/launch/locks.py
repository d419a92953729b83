"""Locks between threads and processes. The kernel holds them, so they die with their holder."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from titancheck.errors import UsageError

_POLL_SECONDS = 0.01


class Cancelled(Exception):
    """The run was stopped while this caller waited for its turn."""


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Yields whether the lock was free, and so is now held. Its file goes when the lock does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    held = False
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our open and our lock.
            held = os.path.samestat(os.fstat(descriptor), path.stat())
        except (BlockingIOError, FileNotFoundError):
            pass
        yield held
    finally:
        if held:
            path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def sole_use(path: Path) -> Iterator[None]:
    """Holds the output folder that `path` is in: two runs there would judge each other's records."""
    with try_lock(path) as held:
        if not held:
            raise UsageError(
                f"another run is using {path.parent}. Wait for it, or choose another output folder."
            )
        yield


@contextmanager
def lock(path: Path, cancel: threading.Event | None = None) -> Iterator[None]:
    cancel = cancel or threading.Event()
    while True:
        with try_lock(path) as held:
            if held:
                yield
                return
        if cancel.wait(_POLL_SECONDS):
            raise Cancelled
