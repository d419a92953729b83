"""Whether a value suits a key's type, as the trainer reads TOML and as tyro reads flags.

A type is [kind, *arguments]. Standard library only: preflight uses it too.
"""

import json
import types
import typing
from collections.abc import Sequence
from typing import Any

from .protocol import Type

_NOUNS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "none": "None",
    "any": "anything",
}


def type_of(hint: Any) -> Type:
    """What is not understood is "any", so that nothing is refused for it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in (bool, int, float, str):
        return [hint.__name__]
    if hint is type(None):
        return ["none"]
    if origin is typing.Literal and all(isinstance(value, str | int) for value in arguments):
        return ["choice", *arguments]
    if origin is list and arguments:
        return ["list", type_of(arguments[0])]
    if origin in (typing.Union, types.UnionType):
        return ["union", *map(type_of, arguments)]
    return ["any"]


def describe(type_: Type, *, flag: bool = False) -> str:
    kind, *arguments = type_
    if kind == "choice":
        return f"one of {', '.join(map(repr, arguments))}"
    if kind == "list":
        if flag and arguments[0] == ["str"]:
            return "one word, with commas between the names"
        return f"a list, each item {describe(arguments[0])}"
    if kind == "union":
        return " or ".join(describe(part, flag=flag) for part in arguments if flag or part != ["none"])
    return "one value" if flag and kind == "str" else _NOUNS[kind]


def choices(type_: Type) -> list[str]:
    kind, *arguments = type_
    if kind == "union":
        return [choice for part in arguments for choice in choices(part)]
    return list(map(str, arguments)) if kind == "choice" else []


def fits(type_: Type, value: Any) -> bool:
    """The trainer checks no TOML value, so whatever behaves like the declared type passes."""
    kind, *arguments = type_
    number = isinstance(value, int | float) and not isinstance(value, bool)
    match kind:
        case "bool":
            return isinstance(value, int) and value in (0, 1)
        case "int":
            return number and (isinstance(value, int) or value.is_integer())
        case "float":
            return number
        case "str":
            return isinstance(value, str)
        case "none":
            return value is None
        case "choice":
            return value in arguments
        case "list":
            return value == "" or (
                isinstance(value, list) and all(fits(arguments[0], item) for item in value)
            )
        case "union":
            return any(fits(part, value) for part in arguments)
    return True


def read_flag(type_: Type, words: Sequence[str]) -> Any:
    """The value of a flag that is no switch. Raises ValueError where tyro would refuse it."""
    kind, *arguments = type_
    if kind == "any":
        try:
            return json.loads(words[0]) if len(words) == 1 else list(words)
        except ValueError:
            return words[0]
    if kind == "union":
        for part in sorted(arguments, key=lambda part: part != ["none"]):
            try:
                return read_flag(part, words)
            except ValueError:
                continue
        raise ValueError(words)
    if kind == "list" and arguments[0] != ["str"]:
        return [read_flag(arguments[0], [word]) for word in words]
    (word,) = words
    if kind == "list":
        return word.split(",")
    if kind in ("int", "float", "str"):
        return {"int": int, "float": float, "str": str}[kind](word)
    allowed: list[Any] = [None] if kind == "none" else [True, False] if kind == "bool" else arguments
    return allowed[list(map(str, allowed)).index(word)]
