"""Lays the overrides over the file over the defaults, noting unknown keys and wrong types on the way."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.errors import did_you_mean
from titancheck.plan.document import Document
from titancheck.plan.preflight import titan, values
from titancheck.plan.preflight.schema import Schema
from titancheck.plan.problem import Problem


@dataclass
class Resolved:
    """The config as the trainer will see it, less the keys whose value is wrong."""

    document: Document
    origin: str  # where the overrides were written
    values: dict[str, Any]
    overridden: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)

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


def resolve(
    schema: Schema,
    document: Document,
    overrides: Sequence[Override],
    origin: str,
    vouched: Callable[[str], bool],
) -> Resolved:
    """`vouched` tells the names that a user's entry module may add when it runs."""
    config = Resolved(document, origin, schema.defaults())
    flags = {_key_of(schema, override): override for override in overrides}  # the last one counts
    config.overridden = set(flags)
    for key, value in _leaves(schema, document.table, ""):
        if key not in schema.keys:
            if not vouched(key.rpartition(".")[2]):
                config.problems.append(Problem("key", document.where(key), _unknown(schema, key, value)))
        elif key not in flags:
            type_ = schema.keys[key]["type"]
            if values.fits(type_, value) or titan.also_accepts(key, value):
                config.values[key] = value
            else:
                del config.values[key]
                message = f"'{key}' is {_as_toml(value)}. {_wanted(type_, value, flag=False)}"
                config.problems.append(Problem("type", document.where(key), message))
    for key, override in flags.items():
        if key in schema.keys:
            _apply(config, schema.keys[key]["type"], key, override)
        elif not _inside_free_form(schema, key) and not vouched(key.rpartition(".")[2].removeprefix("no_")):
            config.problems.append(Problem("key", origin, _unknown(schema, key)))
    return config


def _key_of(schema: Schema, override: Override) -> str:
    """--checkpoint.no_enable sets checkpoint.enable."""
    section, dot, name = override.key.rpartition(".")
    positive = section + dot + name.removeprefix("no_")
    negates = override.key not in schema.keys and schema.keys.get(positive, {}).get("type") == ["bool"]
    return positive if negates else override.key


def _apply(config: Resolved, type_: values.Type, key: str, override: Override) -> None:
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
    del config.values[key]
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
    return any(key.startswith(f"{name}.") and "any" in str(it["type"]) for name, it in schema.keys.items())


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


def _wanted(type_: values.Type, given: Any, *, flag: bool) -> str:
    nearest = difflib.get_close_matches(str(given), values.choices(type_), n=1)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"It must be {values.describe(type_, flag=flag)}.{guess}"


def _as_toml(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f'the text "{value}"' if isinstance(value, str) else str(value)
