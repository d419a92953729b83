"""Locks between threads and processes. The kernel holds them, so they die with their holder."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from titancheck.errors import UsageError

SESSION_LOCK = ".titancheck-session.lock"
_POLL_SECONDS = 0.01


class Cancelled(Exception):
    """The run was stopped while this caller waited for its turn."""


@dataclass(frozen=True)
class Waiter:
    name: str = ""  # what others are told while this one holds what they want
    tell: Callable[[str], None] = lambda holders: None  # called while it waits

    @property
    def holder(self) -> str:
        return f"{self.name or 'a launch'} of process {os.getpid()}"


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
def sole_use(folder: Path, owner: str = "") -> Iterator[None]:
    """Two runs in one folder would judge each other's records. The processes of one `owner` share it."""
    path, entering = folder / SESSION_LOCK, folder / f"{SESSION_LOCK}.entry"
    with ExitStack() as held:
        with lock(entering):
            file = held.enter_context(path.open("a+b", buffering=0))
            if _is_free(file):
                file.truncate(0)
                file.write(owner.encode())
            elif not owner or path.read_bytes() != owner.encode():
                raise UsageError(
                    f"another run is using {folder}. Wait for it, or choose another output folder."
                )
            fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with suppress(OSError), lock(entering):
                if _is_free(file):
                    path.unlink()
                file.close()


def _is_free(file: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def lock(path: Path, cancel: threading.Event | None = None, waiter: Waiter | None = None) -> Iterator[None]:
    cancel = cancel or threading.Event()
    while True:
        with try_lock(path) as held:
            if held:
                if waiter:
                    with suppress(OSError):  # on a full disk, those who wait only miss the name
                        path.write_text(waiter.holder, "utf-8")
                yield
                return
        if waiter:
            with suppress(FileNotFoundError):
                waiter.tell(path.read_text("utf-8", "replace"))
        if cancel.wait(_POLL_SECONDS):
            raise Cancelled
