"""Trainer arguments: one reading of the ways in which people write them."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from titancheck.errors import UsageError

_FLAG = re.compile(r"--([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)
_SUBCOMMAND = re.compile(r"activation[-_]checkpoint:([\w-]+)")  # torchtitan 0.3's one word that is no flag


@dataclass(frozen=True)
class Override:
    key: str  # dotted, with underscores: "training.seq_len"
    values: tuple[str, ...]  # empty for a switch

    def argv(self) -> list[str]:
        if len(self.values) == 1 and self.values[0].startswith("-"):
            return [f"--{self.key}={self.values[0]}"]
        return [f"--{self.key}", *self.values]


def parse_overrides(arguments: Iterable[str]) -> tuple[Override, ...]:
    """Read "--a.b 2", "--a.b=2" and "--a.b", "2" alike. A value given as its own string stays whole."""
    found: list[tuple[str, list[str]]] = []
    for argument in arguments:
        for word in _words(argument):
            if flag := _FLAG.fullmatch(word):
                found.append((flag[1].replace("-", "_"), [] if flag[2] is None else [flag[2]]))
            elif mode := _SUBCOMMAND.fullmatch(word):
                found.append(("activation_checkpoint.mode", [mode[1].replace("-", "_")]))
            elif found:
                found[-1][1].append(word)
            else:
                raise UsageError(f"'{word}' follows no flag. Write an override as '--section.key value'.")
    return tuple(Override(key, tuple(values)) for key, values in found)


def to_argv(overrides: Iterable[Override]) -> list[str]:
    return [word for override in overrides for word in override.argv()]


def flags_for(settings: Mapping[str, object]) -> list[str]:
    """By dotted key. A list is one of names."""
    flags = []
    for key, value in settings.items():
        section, dot, name = key.rpartition(".")
        if isinstance(value, bool):
            flags.append(f"--{section}{dot}{'' if value else 'no_'}{name}")
        else:
            flags.append(f"--{key}={','.join(value) if isinstance(value, list) else value}")
    return flags


def _words(argument: str) -> list[str]:
    if not argument.lstrip().startswith("--"):
        return [argument] if argument.strip() else []
    joined = _FLAG.fullmatch(argument)
    if joined and joined[2] and joined[2][0] not in "'\"" and " --" not in joined[2]:
        return [argument]  # "--a.b=two words", as a shell hands it over
    try:
        return shlex.split(argument)
    except ValueError as error:
        raise UsageError(
            f"cannot read the argument {argument!r}: {error}. Pass the value as its own string."
        ) from None
