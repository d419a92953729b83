"""The queue that every titancheck process on a host shares.

It is one locked file. Each ticket also has a named pipe that its owner keeps open: a byte on it says "your
turn", and a pipe with no reader shows that the owner has died.
"""

import errno
import fcntl
import json
import os
import select
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.launch.schedule import Ticket, schedule

FOLDER_VARIABLE = "TITANCHECK_POOL_DIR"


def pool_folder() -> Path:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return Path(chosen).expanduser().absolute()
    # Not TMPDIR where /tmp serves: two commands that set it differently still share their devices.
    parent = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())
    folder = parent / f"titancheck-pool-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise UsageError(f"{folder} is not a folder of yours. Set {FOLDER_VARIABLE} to one that is.")
    return folder


class QueueEntry:
    """One ticket's place in the queue, from its arrival until `leave()`."""

    def __init__(self, folder: Path, backend: str, ticket: Ticket) -> None:
        self._folder = folder
        self._file = folder / f"{backend}.v2.json"
        self._ticket = ticket
        self._pipe = _pipe_of(folder, ticket)
        self._reader: int | None = None
        self.queue_length = 0
        self.holders = ""

    def ask(self) -> tuple[int, ...]:
        """The ticket's devices, or none yet. Joins the queue, also if someone has cleared the folder."""
        with self._queue() as queue:
            if not self._pipe.exists():
                self._close_pipe()
                os.mkfifo(self._pipe)
                self._reader = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)
                self._pipe.chmod(0o666)  # the folder decides who shares the pool
            if all(ticket.name != self._ticket.name for ticket in queue):
                queue.append(self._ticket)
        self.queue_length = len(queue)
        self.holders = ", ".join(ticket.owner for ticket in queue if ticket.devices)
        return next((ticket.devices for ticket in queue if ticket.name == self._ticket.name), ())

    def called(self, seconds: float) -> bool:
        """Wait this long for the call that devices are ready."""
        assert self._reader is not None
        waiter = select.poll()
        waiter.register(self._reader, select.POLLIN)
        return bool(waiter.poll(seconds * 1000) and os.read(self._reader, 64))

    def leave(self) -> None:
        self._close_pipe()
        # Without the pipe the ticket is dead; the next to read the queue would drop it if we could not.
        with suppress(OSError), self._queue() as queue:
            self._pipe.unlink(missing_ok=True)
            queue[:] = [ticket for ticket in queue if ticket.name != self._ticket.name]

    def _close_pipe(self) -> None:
        if self._reader is not None:
            os.close(self._reader)
            self._reader = None

    @contextmanager
    def _queue(self) -> Iterator[list[Ticket]]:
        """The tickets, to edit in place. On exit the dead are dropped, and whoever can start is called."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(self._file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW), "r+b") as file:
            with suppress(PermissionError):
                os.fchmod(file.fileno(), 0o666)
            fcntl.flock(file, fcntl.LOCK_EX)
            before = _parse(file.readline())
            queue = list(before)
            yield queue
            queue[:] = _schedule_the_living(self._folder, queue)
            if queue != before:
                # One write and no truncation, so a kill leaves no half state: only the first line counts.
                os.pwrite(file.fileno(), json.dumps([vars(ticket) for ticket in queue]).encode() + b"\n", 0)
            running = {ticket.name for ticket in before if ticket.devices}
            for ticket in queue:
                if ticket.devices and ticket.name not in running:
                    _notify(self._folder, ticket, b"!")


def _schedule_the_living(folder: Path, queue: list[Ticket]) -> list[Ticket]:
    """Only a ticket that has devices, or holds the queue, is in anyone's way; the rest are not probed."""
    while True:
        planned = schedule(queue)
        in_the_way = (ticket for ticket in planned if ticket.devices or ticket.overdue)
        dead = {ticket.name for ticket in in_the_way if not _notify(folder, ticket, b"")}
        if not dead:
            return planned
        queue = [ticket for ticket in queue if ticket.name not in dead]


def _parse(line: bytes) -> list[Ticket]:
    try:
        return [
            Ticket(**{**row, "allowed": tuple(row["allowed"]), "devices": tuple(row["devices"])})
            for row in json.loads(line)
        ]
    except (ValueError, TypeError, KeyError):
        return []  # new or damaged; those who wait join again


def _pipe_of(folder: Path, ticket: Ticket) -> Path:
    return folder / f"{Path(ticket.name).name}.ticket"


def _notify(folder: Path, ticket: Ticket, message: bytes) -> bool:
    """Whether the ticket's owner is alive to hear it."""
    pipe = _pipe_of(folder, ticket)
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):
            raise
        with suppress(OSError):
            pipe.unlink()
        return False
    with suppress(BrokenPipeError, BlockingIOError), os.fdopen(descriptor, "wb", buffering=0) as writer:
        writer.write(message)
    return True
