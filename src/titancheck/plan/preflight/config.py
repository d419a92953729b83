"""Checks configs against the stack: first their spelling, then what the stack's own parser makes of them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from titancheck.cases.arguments import Override, to_argv
from titancheck.errors import did_you_mean
from titancheck.files import read_text
from titancheck.plan import code
from titancheck.plan.config import written
from titancheck.plan.document import Document
from titancheck.plan.expression import MissingFactError, names_in
from titancheck.plan.preflight import loading, titan
from titancheck.plan.preflight.in_force import sort_out
from titancheck.plan.preflight.keys import Spelling, check_spelling, lookup
from titancheck.plan.preflight.schema import Inspector
from titancheck.plan.problem import Problem
from titancheck.plan.rules import Rule, stack_rules, stack_warnings
from titancheck.plan.target import Stack
from titancheck.worker.protocol import ConfigDraft, Inspection, Intents, Schema, Source, Value


@dataclass(frozen=True)
class Candidate:
    """A run's config, as it was written."""

    config_path: Path
    overrides: Sequence[Override]
    ranks: int
    origin: str  # where the overrides were written
    stand_ins: Path
    intents: Intents = Intents()
    first_run: bool = False  # in a later one, a checkpoint may be yet to come


@dataclass(frozen=True)
class Review:
    problems: Sequence[Problem] = ()  # on which the trainer would fail
    warnings: Sequence[Problem] = ()  # legal, and almost surely not meant
    in_force: Mapping[str, str] = field(default_factory=dict)  # where each chosen setting was written


def review_configs(inspector: Inspector, candidates: Sequence[Candidate]) -> list[Review]:
    drafts = list(map(draft_of, candidates))
    schemas = map(inspector.known_schema, drafts)
    spelt = [
        Review(_spelling(inspector.stack, candidate, schema).problems if schema else ())
        for candidate, schema in zip(candidates, schemas, strict=True)
    ]
    if any(review.problems for review in spelt):
        return spelt
    return [_review(inspector, *pair) for pair in zip(candidates, inspector.inspect(drafts), strict=True)]


def draft_of(candidate: Candidate) -> ConfigDraft:
    given = written(Document(candidate.config_path).table, candidate.overrides)
    modules = {key: given[key] for key in titan.MODULE_KEYS if given.get(key) and isinstance(given[key], str)}
    source = Source(tuple(to_argv(candidate.overrides)), str(candidate.stand_ins), intents=candidate.intents)
    return ConfigDraft(read_text(candidate.config_path), modules, source)


def _spelling(stack: Stack, candidate: Candidate, schema: Schema) -> Spelling:
    found = check_spelling(
        schema, Document(candidate.config_path), candidate.overrides, candidate.origin, _vouching(stack)
    )
    found.problems += _unknown(found, titan.models_named(found.values, found.overridden, schema))
    return found


def _unknown(spelling: Spelling, names: Iterator[titan.Named]) -> list[Problem]:
    return [
        Problem("name", spelling.where(key), f"unknown {what} '{name}'. {did_you_mean(name, valid)}")
        for key, what, name, valid in names
        if name not in valid and not spelling.vouch_for(name)
    ]


def _review(inspector: Inspector, candidate: Candidate, inspection: Inspection) -> Review:
    schema, resolved, refusal = inspection.schema, inspection.resolved, inspection.refusal
    document, stack = Document(candidate.config_path), inspector.stack
    spelling = _spelling(stack, candidate, schema) if schema else None
    if spelling and (spelling.problems or (refusal and spelling.vouched)):
        return Review(spelling.problems)  # what only a user's entry adds is left to its run
    if refusal:
        flagged = not refusal.key or any(one.key == refusal.key for one in candidate.overrides)
        where = candidate.origin if flagged else document.where(refusal.key)
        if not refusal.key:
            return Review([Problem("rule", where, f"{stack.name} refuses this config: {refusal.text}")])
        name = written(document.table, candidate.overrides).get(refusal.key)
        fix = f"Correct the name, or make it importable by {inspector.target.python}."
        return Review(
            [Problem("name", where, f"{refusal.key} '{name}' cannot be loaded: {refusal.text}. {fix}")]
        )
    assert schema and resolved and spelling
    config, model = resolved.settings, inspection.model
    target = inspector.target
    torch_npu = target.packages["torch_npu"].path if "torch_npu" in target.packages else None
    sources = [*map(Path, resolved.sources), *filter(None, [torch_npu])]
    facts = titan.facts(config, schema, model, candidate.ranks) | {"stock_entry": not stack.is_users}
    turned_off = (
        lookup(document.table, "checkpoint.enable") is not None or "checkpoint.enable" in spelling.overridden
    )
    loaded = [
        *loading.misspelt_states(config),
        *loading.never_loaded(config, inspector.cwd, turned_off=turned_off),
    ]
    if candidate.first_run:
        loaded += loading.start_of(config, inspector.cwd, sources, fresh=candidate.intents.contained)
    assets = [
        *titan.unfit_assets(config, schema, model, inspector.cwd),
        *((one.key, one.message) for one in loaded if one.fails),
    ]
    dormant, in_force = sort_out(spelling, schema, facts, sources)
    unmeant = dormant | {one.key: one.message for one in loaded if not one.fails}
    warnings = [
        *(Problem("warning", spelling.where(key), message) for key, message in unmeant.items()),
        *(
            replace(one, kind="warning")
            for one in _broken_rules(stack_warnings(), sources, target.backend, spelling, facts)
        ),
    ]
    problems = [
        *(Problem("rule", candidate.origin, why) for why in resolved.unapplied.values()),
        *_unknown(spelling, titan.things_named(config, schema, model)),
        *_broken_rules(stack_rules(), sources, target.backend, spelling, facts),
        *(Problem("asset", spelling.where(key), message) for key, message in assets),
    ]
    return Review(problems, warnings, in_force)


def _vouching(stack: Stack) -> Callable[[str], bool]:
    """A user's entry may add keys and names as it runs. One that its source spells out is no misspelling."""
    if not stack.is_users:
        return lambda _: False
    text = _source_text(stack.sources[0])
    return lambda name: bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


@cache
def _source_text(source: Path) -> str:
    files = source.rglob("*.py") if source.is_dir() else [source]
    return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())


def _broken_rules(
    rules: Sequence[Rule], sources: Sequence[Path], backend: str, spelling: Spelling, facts: dict[str, Value]
) -> Iterator[Problem]:
    for rule in (rule for rule in rules if rule.binds({}, backend)):
        try:
            message = rule.breach(facts)
        except MissingFactError:
            continue  # this trainer has no such setting, or this model no such size
        if message and code.is_in_source(rule.code, sources, facts.get(titan.MODEL_KEY, "*")):
            names = (*names_in(rule.require), *names_in(rule.when or "true"))
            keys = (
                titan.DEGREES if "smallest_degree" in names else [titan.KEY_BEHIND.get(n, n) for n in names]
            )
            # A key that was left at 1 is not what broke the rule.
            chosen = [key for key in keys if key not in titan.DEGREES or abs(facts.get(key, 1)) != 1]
            yield Problem("rule", spelling.where(*(chosen or keys)), message)
