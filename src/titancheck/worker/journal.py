"""A rank's records as JSON lines, and arrays beside them."""

from pathlib import Path

from . import protocol


class Journal:
    def __init__(self, folder: Path, rank: int) -> None:
        self.folder = folder
        self.rank = rank
        self._lines = (folder / f"rank{rank}.jsonl").open("ab", buffering=0)  # survives a crash

    def write(self, record: protocol.Record) -> None:
        self._lines.write(protocol.dumps(record).encode() + b"\n")

    def path(self, name: str) -> Path:
        return self.folder / f"rank{self.rank}.{name}"
