"""The line on which each key of a TOML file stands. tomllib keeps no positions."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any


def key_lines(text: str) -> dict[str, int]:
    """Dotted key to line, tables included, for valid TOML. The second [[rules]] table is "rules.1"."""
    lines: dict[str, int] = {}
    arrays: Counter[str] = Counter()
    table = ""
    for number, statement, parsed in _statements(text):
        keys = list(_keys(parsed))
        if statement.startswith("["):
            if statement.startswith("[["):
                keys.append(f"{keys[-1]}.{arrays[keys[-1]]}")
                arrays[keys[-2]] += 1
            table = keys[-1] + "."
        else:
            keys = [table + key for key in keys]
        for key in keys:
            lines.setdefault(key, number)
    return lines


def _statements(text: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """A statement is the fewest whole lines that parse alone, so tomllib does all the reading."""
    pending = ""
    for number, line in enumerate(text.split("\n"), 1):
        pending += line + "\n"
        try:
            parsed = tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue
        yield number - pending.count("\n") + 1, pending.lstrip(), parsed
        pending = ""


def _keys(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys(value))
