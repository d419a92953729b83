"""The one way in which titancheck starts a long-lived process."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from titancheck.environ import environment

GUARD = Path(__file__).with_name("guard.py")
GRACE_SECONDS = 5.0


class Supervised:
    """A command under a guard: neither it nor its descendants outlive `stop()`, or this process."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        grace: float = GRACE_SECONDS,
    ) -> None:
        with log.open("ab") as output:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", str(GUARD), str(grace), str(log.absolute()), *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**environment(), **(env or {})},
                cwd=cwd,
                start_new_session=True,  # Ctrl-C reaches titancheck alone, which then stops things in order
            )

    def poll(self) -> int | None:
        """The exit code, or 128 plus the signal; None while it runs."""
        return self._guard.poll()

    def started(self) -> bool:
        return True

    def wait(self, timeout: float | None = None) -> int | None:
        try:
            return self._guard.wait(timeout)
        except subprocess.TimeoutExpired:
            return None

    def ask_to_stop(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        self._guard.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
