"""A TOML file of ours that users write too, read so that every complaint has a line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_text, read_toml
from titancheck.plan.toml_lines import key_lines

FORMAT = 1
_NOUNS = {str: "text in quotes", int: "a whole number", list: "a list", dict: "a table"}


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

    def check_format(self) -> None:
        if (found := self.table.get("format", FORMAT)) != FORMAT:
            raise self.error(
                "format", f"the format is {found!r}. Write the number {FORMAT}, or upgrade titancheck."
            )

    def fields(self, key: str, table: Any, kinds: Mapping[str, type], required: Iterable[str] = ()) -> None:
        """Demand of the table at `key` that it has just these fields, of these types."""
        if not isinstance(table, dict):
            raise self.error(key, f"'{key}' must be a table.")
        for name, value in table.items():
            inner = f"{key}.{name}".lstrip(".")
            if name not in kinds:
                raise self.error(inner, f"unknown key '{name}'. {did_you_mean(name, kinds)}")
            if type(value) is not kinds[name]:
                raise self.error(inner, f"'{name}' is {value!r}. It must be {_NOUNS[kinds[name]]}.")
        for name in required:
            if table.get(name) in (None, "", [], {}):
                raise self.error(key, f"'{key or self.path.name}' lacks '{name}'. Add it.")

    def names(self, key: str, values: Iterable[Any], valid: Iterable[str] | None = None) -> tuple[str, ...]:
        for value in values:
            if not isinstance(value, str) or not value:
                raise self.error(key, f"'{key}' holds {value!r}. It must hold names in quotes.")
            if valid is not None and value not in valid:
                raise self.error(key, f"unknown name '{value}' in '{key}'. {did_you_mean(value, valid)}")
        return tuple(values)
