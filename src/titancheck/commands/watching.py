"""titancheck run --watch: a round after each save. Each is a new process, which reads all files afresh."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from titancheck.plan.fingerprint import change_times
from titancheck.report.clean import clean_text, inert

_LOOK_SECONDS = 0.2


def watch(arguments: Sequence[str]) -> int:
    """Returns only if the first round cannot tell what to watch."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="titancheck-") as folder:
        listing, paths = Path(folder, "watched"), set[Path]()
        listing.touch()
        while True:
            began, before = time.time(), _saved(paths)
            code = _round([f"--watch-round={listing}", *arguments])
            paths = {Path(os.fsdecode(name)) for name in listing.read_bytes().split(b"\0") if name}
            if not paths:
                return code
            print("waiting for a change; Ctrl-C ends", flush=True)
            # A file that was saved during the round may have been read in either state.
            during = {file: min(changed, began) for file, changed in _saved(paths).items()}
            print(inert(clean_text(f"\n{_await_change(paths, during | before)} changed")), flush=True)


def _round(arguments: Sequence[str]) -> int:
    command = [sys.executable, "-P", "-m", "titancheck", "run", *arguments]
    with subprocess.Popen(command) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            if not _in_the_foreground():  # else the terminal has told it too
                process.terminate()
            process.wait()
            raise


def _in_the_foreground() -> bool:
    return os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp()


def _saved(paths: Collection[Path]) -> dict[str, float]:
    """Without what editors write as one types."""
    return {file: at for file, at in change_times(paths).items() if not file.endswith((".swp", "~", "#"))}


def _await_change(paths: Collection[Path], before: dict[str, float]) -> str:
    while (now := _saved(paths)) == before:
        time.sleep(_LOOK_SECONDS)
    return min(file for file, _ in now.items() ^ before.items())
