"""A rank's debugger. Its own streams go to a log, so it opens the user's terminal by name."""

import contextlib
import datetime
import fcntl
import os
import pdb
import sys
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, TextIO

from .protocol import DEBUGGED, PAUSED

_FOR_EVER = datetime.timedelta(days=7)


class NoTerminal(RuntimeError):
    pass


def install(terminal: str, folder: Path | None) -> None:
    """`breakpoint()` calls pdb.set_trace, unless PYTHONBREAKPOINT names something else."""

    def set_trace(*, header: str | None = None) -> None:
        caller = sys._getframe(1)
        if not terminal:
            place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            raise NoTerminal(f"a breakpoint at {place} was reached, and titancheck has no terminal")
        _Debugger(terminal, folder, header).set_trace(caller)

    pdb.set_trace = set_trace


def lift_timeouts() -> None:
    """A collective's deadline cannot be moved once it waits, so none is set. titancheck still sees a hang."""
    import torch.distributed as dist

    c10d, start = dist.distributed_c10d, dist.init_process_group

    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        return (
            start(*args[:2], **{**kwargs, "timeout": _FOR_EVER}) if len(args) < 3 else start(*args, **kwargs)
        )

    dist.init_process_group = init_process_group
    c10d._get_default_timeout = lambda backend: _FOR_EVER
    c10d._set_pg_timeout = dist.set_timeout = lambda timeout, group=None: None


def post_mortem(terminal: str, folder: Path, error: str, where: TracebackType | None) -> None:
    """In the first rank to fail. The others wait for it, since their exit would end the launch."""
    debugger, taken = _Debugger(terminal, folder, error), folder / "post-mortem"
    with debugger.turn():
        if not taken.exists():
            taken.touch()
            debugger.reset()
            debugger.interaction(None, where)


class _Debugger(pdb.Pdb):
    def __init__(self, terminal: str, folder: Path | None, header: str | None) -> None:
        self._terminal, self._folder, self._header, self._has_turn = terminal, folder, header, False
        super().__init__(stdin=self._open("r"), stdout=self._open("w"), nosigint=True)
        self._rank = os.environ.get("RANK", "0")
        self.prompt = f"(Pdb rank {self._rank}) "

    def _open(self, mode: str) -> TextIO:
        descriptor = os.open(self._terminal, os.O_RDWR | os.O_NOCTTY)
        return os.fdopen(descriptor, mode, buffering=1, encoding="utf-8", errors="replace")  # type: ignore[return-value]

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """One prompt at a time. The turn ends with `next` too, which may need another rank to move."""
        with contextlib.ExitStack() as held:
            if not self._has_turn:
                if self._folder:
                    (self._folder / DEBUGGED).touch()
                    (paused := self._folder / f"{PAUSED}{self._rank}").touch()
                    held.callback(paused.unlink)
                fcntl.flock(held.enter_context(self._open("r")), fcntl.LOCK_EX)
                self._has_turn = True
                held.callback(setattr, self, "_has_turn", False)
            yield

    def interaction(self, *args: Any) -> None:
        with self.turn():
            launch = "/".join(self._folder.parts[-3::2]) if self._folder else "the launch"
            self.message(
                "\n".join(filter(None, [f"\nrank {self._rank} of {launch} has stopped", self._header]))
            )
            self._header = None
            super().interaction(*args)
