"""The cases that were due and have not passed since. pytest's --lf knows only those that failed."""

from collections.abc import Iterable
from pathlib import Path


class UnfinishedCases:
    """A file a case, so that xdist's workers need no lock, and a killed run leaves the truth."""

    def __init__(self, out: Path) -> None:
        self._folder = out / ".titancheck-owed"

    def names(self) -> set[str]:
        return {file.name for file in self._folder.glob("*")}

    def add(self, names: Iterable[str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (self._folder / name).touch()

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
