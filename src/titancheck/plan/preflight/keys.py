"""Holds the keys and values of a file and its overrides to the stack's schema."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.errors import did_you_mean
from titancheck.plan.document import Document
from titancheck.plan.preflight import titan
from titancheck.plan.problem import Problem
from titancheck.worker import values
from titancheck.worker.protocol import Schema, Type


@dataclass
class Spelling:
    document: Document
    origin: str  # where the overrides were written
    in_entry: Callable[[str], bool]  # whether a user's entry module may add this name when it runs
    values: dict[str, Any] = field(default_factory=dict)  # those that were written, and are of their type
    overridden: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    vouched: bool = False  # the config needs something that only that entry adds

    def vouch_for(self, name: str) -> bool:
        self.vouched |= self.in_entry(name)
        return self.in_entry(name)

    def where(self, *keys: str) -> str:
        """The place to change one of these keys: an override before the file, the file before a default."""
        if self.overridden.intersection(keys):
            return self.origin
        written = [key for key in keys if lookup(self.document.table, key) is not None]
        return self.document.where(written[0] if written else "")


def lookup(table: Any, key: str) -> Any:
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table


def check_spelling(
    schema: Schema,
    document: Document,
    overrides: Sequence[Override],
    origin: str,
    in_entry: Callable[[str], bool],
) -> Spelling:
    config = Spelling(document, origin, in_entry)
    flags = {_key_of(schema, override): override for override in overrides}  # the last one counts
    config.overridden = set(flags)
    for key, value in _leaves(schema, document.table, ""):
        if key not in schema.keys:
            if not config.vouch_for(key.rpartition(".")[2]):
                config.problems.append(Problem("key", document.where(key), _unknown(schema, key, value)))
        elif key not in flags:
            type_ = schema.keys[key].type
            if values.fits(type_, value) or titan.also_accepts(key, value):
                config.values[key] = value
            else:
                message = f"'{key}' is {_as_toml(value)}. {_wanted(type_, value, flag=False)}"
                config.problems.append(Problem("type", document.where(key), message))
    for key, override in flags.items():
        if key in schema.keys:
            _apply(config, schema.keys[key].type, key, override)
        elif not _inside_free_form(schema, key) and not config.vouch_for(
            key.rpartition(".")[2].removeprefix("no_")
        ):
            config.problems.append(Problem("key", origin, _unknown(schema, key)))
    return config


def _key_of(schema: Schema, override: Override) -> str:
    """--checkpoint.no_enable sets checkpoint.enable."""
    section, dot, name = override.key.rpartition(".")
    positive = section + dot + name.removeprefix("no_")
    negates = (
        override.key not in schema.keys and positive in schema.keys and schema.keys[positive].type == ["bool"]
    )
    return positive if negates else override.key


def _apply(config: Spelling, type_: Type, key: str, override: Override) -> None:
    if type_ != ["bool"]:
        try:
            config.values[key] = values.read_flag(type_, override.values)
            return
        except ValueError:
            given = " ".join(override.values)
            state = f"is '{given}'" if override.values else "has no value"
            message = f"--{key} {state}. {_wanted(type_, given, flag=True)}"
    elif override.values:
        section, dot, name = key.rpartition(".")
        message = f"--{override.key} takes no value. Write --{key} or --{section}{dot}no_{name} alone."
    else:
        config.values[key] = key == override.key
        return
    config.problems.append(Problem("type", config.origin, message))


def _sections(schema: Schema) -> set[str]:
    return {key[:cut] for key in schema.keys for cut, char in enumerate(key) if char == "."}


def _leaves(schema: Schema, table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    sections = _sections(schema)
    for name, value in table.items():
        key = prefix + (f'"{name}"' if "." in name else name)
        if isinstance(value, dict) and key in sections:
            yield from _leaves(schema, value, f"{key}.")
        else:
            yield key, value


def _inside_free_form(schema: Schema, key: str) -> bool:
    return any(key.startswith(f"{name}.") and "any" in str(it.type) for name, it in schema.keys.items())


def _unknown(schema: Schema, key: str, value: Any = None) -> str:
    sections = _sections(schema)
    section, dot, name = key.rpartition(".")
    if key in sections:
        return f"'{key}' is a section. Set a key inside it."
    if isinstance(value, dict):
        if difflib.get_close_matches(key, sections):
            return f"unknown section '{key}'. {did_you_mean(key, sections)}"
        return (
            f"unknown section '{key}'. If it is a module's own, name that module in {titan.MODULE_KEYS[0]}."
        )
    if hint := titan.hint_for_unknown(key):
        return f"unknown key '{key}'. {hint}"
    siblings = [other.rpartition(".")[2] for other in schema.keys if other.rpartition(".")[0] == section]
    moved = [other for other in schema.keys if other.rpartition(".")[2] == name]
    if moved and not difflib.get_close_matches(name, siblings, cutoff=0.85):
        nearest = difflib.get_close_matches(key, moved, n=1, cutoff=0)[0]
        return f"unknown key '{key}'. Did you mean '{nearest}'?"
    advice = did_you_mean(name, siblings) if dot and siblings else did_you_mean(key, schema.keys)
    return f"unknown key '{key}'. {advice}"


def _wanted(type_: Type, given: Any, *, flag: bool) -> str:
    nearest = difflib.get_close_matches(str(given), values.choices(type_), n=1)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"It must be {values.describe(type_, flag=flag)}.{guess}"


def _as_toml(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f'the text "{value}"' if isinstance(value, str) else str(value)
