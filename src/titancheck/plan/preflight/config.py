"""Checks a base config and its overrides against the stack, and reports every problem at once."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.errors import did_you_mean
from titancheck.plan.document import Document
from titancheck.plan.expression import MissingFactError, names_in
from titancheck.plan.interpreter import ENTRIES, SUPPORTED_TORCHTITAN, UNKNOWN_VERSION
from titancheck.plan.preflight import titan
from titancheck.plan.preflight.keys import Resolved, lookup, resolve
from titancheck.plan.preflight.schema import Ask, Schema, SchemaSource, UnloadableError
from titancheck.plan.problem import Problem
from titancheck.plan.rules import stack_rules
from titancheck.plan.target import Stack, Target


def check_config(
    target: Target,
    stack: Stack,
    config_path: Path,
    overrides: Sequence[Override],
    ranks: int,
    *,
    ask: Ask,
    cache_dir: Path | None,
    origin: str,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    first_run: bool = False,
) -> list[Problem]:
    """`origin` says where the overrides were written. Unless `first_run`, a checkpoint may be yet to come.

    `env` is what `ask` adds to the environment.
    """
    document = Document(config_path)
    schema = _schema(SchemaSource(target, stack, ask, cache_dir, cwd, env or {}), document, overrides, origin)
    if isinstance(schema, Problem):
        return [schema]  # without that module, every key of its own would be reported too
    vouched = _vouching(stack)
    config = resolve(schema, document, overrides, origin, vouched)
    assets = titan.missing_assets(config.values, schema, cwd, first_run=first_run)
    return [
        *config.problems,
        *(
            Problem("name", config.where(key), f"unknown {what} '{name}'. {did_you_mean(name, valid)}")
            for key, what, name, valid in titan.named_things(config.values, schema)
            if name not in valid and not vouched(name)
        ),
        *_broken_rules(target, stack, config, titan.facts(config.values, schema, ranks)),
        *(Problem("asset", config.where(key), message) for key, message in assets),
    ]


def _schema(
    source: SchemaSource, document: Document, overrides: Sequence[Override], origin: str
) -> Schema | Problem:
    flags = {override.key: override.values[0] for override in overrides if override.values}
    named = {
        key: flags.get(key) or lookup(document.table, key) for key in (*titan.MODULE_KEYS, titan.MODEL_KEY)
    }
    names = {key: name for key, name in named.items() if name and isinstance(name, str)}
    modules = {key: names[key] for key in titan.MODULE_KEYS if key in names}
    try:
        schema = source.load(modules)
        model = names.get(titan.MODEL_KEY, "")
        return source.load(modules, model) if schema.models.get(model, True) is None else schema
    except UnloadableError as error:
        return Problem(
            "name",
            origin if error.key in flags else document.where(error.key),
            f"{error.key} '{names[error.key]}' cannot be loaded: {error}. "
            f"Correct the name, or make it importable by {source.target.python}.",
        )


def _vouching(stack: Stack) -> Callable[[str], bool]:
    """A user's entry may add keys and names as it runs. One that its source spells out is no misspelling."""
    if stack.name in ENTRIES:
        return lambda _: False
    text = _source_text(stack.sources[0])
    return lambda name: bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


@cache
def _source_text(source: Path) -> str:
    files = source.rglob("*.py") if source.is_dir() else [source]
    return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())


def _broken_rules(target: Target, stack: Stack, config: Resolved, facts: dict[str, Any]) -> Iterator[Problem]:
    layers = ("torchtitan", "torchtitan_npu") if stack.uses_npu else ("torchtitan",)
    found = {name: target.packages[name].version for name in layers}
    versions = {name: SUPPORTED_TORCHTITAN[0] if it == UNKNOWN_VERSION else it for name, it in found.items()}
    for rule in stack_rules():
        try:
            message = rule.breach(facts) if rule.binds(versions, target.backend) else None
        except MissingFactError:
            continue  # this model has no such size, or the value was wrong and has been reported
        if message:
            names = (*names_in(rule.require), *names_in(rule.when or "true"))
            keys = (
                titan.DEGREES if "smallest_degree" in names else [titan.KEY_BEHIND.get(n, n) for n in names]
            )
            # A key that was left at 1 is not what broke the rule.
            chosen = [key for key in keys if key not in titan.DEGREES or abs(config.values.get(key, 1)) != 1]
            yield Problem("rule", config.where(*(chosen or keys)), message)
