"""A TOML file of ours that users write too, read so that every complaint has a line."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from titancheck.errors import UsageError
from titancheck.files import read_text, read_toml
from titancheck.plan.toml_lines import key_lines
from titancheck.strict import from_table

T = TypeVar("T")


@dataclass(frozen=True)
class Document:
    path: Path

    @cached_property
    def table(self) -> dict[str, Any]:
        return read_toml(self.path)

    @cached_property
    def _lines(self) -> dict[str, int]:
        return key_lines(read_text(self.path))

    def where(self, key: str) -> str:
        """The file and line of a dotted key, or of the nearest table around it."""
        while key and key not in self._lines:
            key = key.rpartition(".")[0]
        path = self.path.relative_to(Path.cwd()) if self.path.is_relative_to(Path.cwd()) else self.path
        return f"{path}:{self._lines[key]}" if key else str(path)

    def error(self, key: str, message: str) -> UsageError:
        return UsageError(f"{self.where(key)}: {message}")

    def read(self, kind: type[T]) -> T:
        return from_table(kind, self.table, self.where)
