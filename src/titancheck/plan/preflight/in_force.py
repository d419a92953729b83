"""Which of the settings that a user wrote can have an effect."""
# ruff: noqa: RUF012 (pydantic copies defaults)

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated

from titancheck.plan.code import Code, is_in_source
from titancheck.plan.document import Document
from titancheck.plan.expression import MissingFactError, holds
from titancheck.plan.preflight.keys import Spelling, lookup
from titancheck.plan.rules import DATA, Condition, values_in
from titancheck.strict import Name, Strict, format_up_to
from titancheck.worker.protocol import Schema, Value
from titancheck.worker.titan.config.slots import usual_name

# The parser is done with these before a trainer exists.
_THE_PARSERS = (
    "job.config_file",
    "job.custom_config_module",
    "model.tokenizer_path",
    "experimental.custom_args_module",
)


class Dependence(Strict):
    keys: list[Name]  # as patterns for a shell
    need: Condition
    even_in_a_file: bool = False
    code: list[Code] = []


class _File(Strict):
    format: Annotated[int, format_up_to(1)] = 1
    settings: list[Dependence]


@cache
def dependences() -> tuple[Dependence, ...]:
    return tuple(Document(DATA / "in_force.toml").read(_File).settings)


def sort_out(
    spelling: Spelling, schema: Schema, facts: Mapping[str, Value], sources: Sequence[Path]
) -> tuple[dict[str, str], dict[str, str]]:
    """By key: a warning for each setting that is dormant by mistake; and where each one in force stands."""
    warnings, in_force = {}, {}
    for written, value in _chosen(spelling, schema):
        key, unmet = usual_name(written), list(_unmet(usual_name(written), facts, sources))
        if not unmet:
            in_force[key] = spelling.where(written)
        elif shown := [one for one in unmet if one.even_in_a_file or written in spelling.overridden]:
            why = f"It needs {shown[0].need}, but {values_in(shown[0].need, facts)}."
            warnings[written] = f"{written} = {json.dumps(value)} has no effect. {why}"
    return warnings, in_force


def _chosen(spelling: Spelling, schema: Schema) -> Iterator[tuple[str, Value]]:
    """Those that change something: a flag what the file says, and the file the trainer's default."""
    for key, value in spelling.values.items():
        in_file = lookup(spelling.document.table, key) if key in spelling.overridden else None
        otherwise = schema.keys[key].default if in_file is None else in_file
        if value != otherwise and (value or otherwise) and key not in _THE_PARSERS:
            yield key, value


def _unmet(key: str, facts: Mapping[str, Value], sources: Sequence[Path]) -> Iterator[Dependence]:
    switch = f"{key.rpartition('.')[0].partition('.')[0]}.enable"
    if key != switch and not facts.get(switch, True):
        yield Dependence(keys=[key], need=switch)
    for one in dependences():
        with contextlib.suppress(MissingFactError):  # this trainer has no such setting
            binds = any(fnmatchcase(key, pattern) for pattern in one.keys) and not holds(one.need, facts)
            if binds and is_in_source(one.code, sources):
                yield one
