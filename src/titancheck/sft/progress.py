"""Shows that a long stage is alive, by the last line of its newest log."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from titancheck.report.clean import clean_text, shorten

EVERY_SECONDS = 10.0
_LOG_PREFIX = re.compile(r"^.*? - (?:INFO|WARNING) - ")


@contextlib.contextmanager
def showing_progress(
    folder: Path, say: Callable[[str], None], every: float = EVERY_SECONDS
) -> Iterator[None]:
    done, start = threading.Event(), time.monotonic()

    def tick() -> None:
        while not done.wait(every):
            parts = [folder.name, f"{time.monotonic() - start:.0f} s", shorten(_news(folder), 100)]
            say("  " + " · ".join(filter(None, parts)))

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()  # a progress bar's \r too
    return clean_text(lines[-1]).strip() if lines else ""


def _news(folder: Path) -> str:
    try:
        logs = sorted(folder.rglob("*.log"), key=lambda log: -log.stat().st_mtime)
        # Beside vf-eval's progress bar, the server's list of requests is no news.
        logs = [log for log in logs if log.name != "server.log" or not log.with_name("test.log").exists()]
        return _LOG_PREFIX.sub("", next(filter(None, map(last_line, logs)), ""))
    except OSError:
        return ""  # the stage is clearing its folder
