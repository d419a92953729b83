"""A stage's processes: they end with the session, and a stage fails when one of them does."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from titancheck.launch.locks import Cancelled
from titancheck.launch.supervisor import Supervised
from titancheck.report.clean import clean_text
from titancheck.triage.engine import diagnose_file


class StageFailed(Exception):
    """Its message ends with the cause that the log gives."""

    def __init__(self, what: str, log: Path) -> None:
        diagnosis = diagnose_file(log)
        self.log = log
        self.triage = diagnosis if diagnosis.kind not in ("none", "unknown") else None
        line = "" if self.triage else _last_line(log)
        super().__init__(what + (f"\nits log ends: {line}" if line else ""))


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, env: Mapping[str, str], cancel: threading.Event
) -> Iterator[Supervised]:
    """On `cancel` the process is stopped, which ends any wait for it or for its answer."""

    def stop_when_cancelled() -> None:
        while process.poll() is None:
            if cancel.wait(0.1):
                process.stop()

    try:
        with Supervised(command, log, env) as process:
            threading.Thread(target=stop_when_cancelled, daemon=True).start()
            yield process
    finally:
        if cancel.is_set():
            raise Cancelled from None


def ending(code: int | None, timeout: float) -> str:
    if code is None:
        return f"did not finish in {timeout:g} s (--timeout)"
    return f"was killed by signal {code - 128}" if code > 128 else f"exited with code {code}"


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()  # a progress bar's \r too
    return clean_text(lines[-1]).strip() if lines else ""
