"""The words of a command line, by key."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ... import values
from .settings import Settings

Flags = dict[str, list[str]]
_FLAG = re.compile(r"--([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)


def read(argv: Iterable[str]) -> Flags:
    flags: Flags = {}
    words: list[str] = []
    for word in argv:
        if flag := _FLAG.fullmatch(word):
            flags.pop(key := flag[1].replace("-", "_"), None)  # of two spellings of a key, the later counts
            words = flags[key] = [] if flag[2] is None else [flag[2]]
        else:
            words.append(word)
    return flags


def key_of(settings: Settings, flag: str) -> str:
    """--checkpoint.no_enable sets checkpoint.enable."""
    return settings.name(flag if flag in settings else re.sub(r"(^|\.)no_(?=\w+$)", r"\1", flag))


def typed(settings: Settings, flags: Mapping[str, list[str]]) -> dict[str, Any]:
    """For flags that the trainer's own parser does not take. `Settings.update` refuses an unknown key."""
    found = {}
    for flag, words in flags.items():
        key = key_of(settings, flag)
        kind = settings.slots[key].type() if key in settings else ["any"]
        found[key] = values.read_flag(kind, words) if words else flag in settings
    return found


def for_the_trainer(settings: Settings, flag: str, words: list[str]) -> list[str]:
    """The flag under the trainer's own name for it."""
    if slot := settings.slots.get(key_of(settings, flag)):
        section, dot, name = str(slot.flag).rpartition(".")
        flag = f"{section}{dot}{'' if flag in settings else 'no_'}{name}"
    return [f"--{flag}={words[0]}"] if len(words) == 1 else [f"--{flag}", *words]
