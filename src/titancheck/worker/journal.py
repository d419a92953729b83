"""A rank's records: events as JSON lines, and arrays beside them."""

import json
import time
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, folder: Path, rank: int) -> None:
        self.folder = folder
        self.rank = rank
        self._events = (folder / f"rank{rank}.jsonl").open("ab", buffering=0)  # survives a crash

    def write(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "time": time.time(), **fields}, default=str)
        self._events.write(line.encode() + b"\n")

    def path(self, name: str) -> Path:
        return self.folder / f"rank{self.rank}.{name}"
