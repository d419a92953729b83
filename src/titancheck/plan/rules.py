"""Rules as data: a named condition with a reason, scoped by version, platform and role."""
# ruff: noqa: RUF012 (pydantic copies defaults)

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, Field

from titancheck.plan.code import Code
from titancheck.plan.document import Document
from titancheck.plan.expression import holds, names_in
from titancheck.strict import Name, Strict, format_up_to, one_of

DATA = Path(__file__).parent.parent / "data"


def _condition(text: str) -> str:
    try:
        names_in(text or "true")
    except ValueError as error:
        raise ValueError(
            f"That is no condition: {error}. "
            "Use names, numbers, quoted text, lists, + - * // %, comparisons, in, and, or, not."
        ) from None
    return text


def _versions(text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise ValueError("That is no range of versions. Write one such as '>=0.30'.") from None
    return text


Condition = Annotated[str, AfterValidator(_condition)]
Versions = Annotated[str, AfterValidator(_versions)]
Platform = Annotated[str, one_of(("cpu", "cuda", "npu"))]


class Rule(Strict):
    name: Name
    reason: Annotated[Name, AfterValidator(lambda text: " ".join(text.split()))]
    require: Condition = Field(min_length=1)
    when: Condition = ""  # empty: always
    versions: dict[str, Versions] = {}  # by package; all must match
    platforms: list[Platform] = []  # empty: every one
    roles: list[Name] = []  # empty: every one
    code: list[Code] = []  # of the stack, in which the rule is written

    def binds(self, versions: Mapping[str, str], platform: str, role: str = "") -> bool:
        return (
            (not self.platforms or platform in self.platforms)
            and (not self.roles or role in self.roles)
            and all(
                # 0.30.0rc1 and 0.30.0.dev5 behave as 0.30 does.
                package in versions and Version(versions[package]).base_version in SpecifierSet(specifier)
                for package, specifier in self.versions.items()
            )
        )

    def breach(self, facts: Mapping[str, Any]) -> str | None:
        """Why the facts break this rule, or None. Raises MissingFactError when they cannot tell."""
        if (self.when and not holds(self.when, facts)) or holds(self.require, facts):
            return None
        values = values_in(self.require, facts)
        return f"rule '{self.name}': {self.reason} It needs {self.require}, but {values}."


def values_in(condition: str, facts: Mapping[str, Any]) -> str:
    known = [name for name in names_in(condition) if name in facts]
    return ", ".join(f"{name} = {json.dumps(facts[name], default=str)}" for name in known)


class RuleFile(Strict):
    format: Annotated[int, format_up_to(1)] = 1
    rules: list[Rule] = []


@cache
def stack_rules() -> tuple[Rule, ...]:
    """What torchtitan and torchtitan-npu demand of a config."""
    return tuple(Document(DATA / "rules.toml").read(RuleFile).rules)


@cache
def stack_warnings() -> tuple[Rule, ...]:
    """What they accept without these, a user almost surely does not mean."""
    return tuple(Document(DATA / "warnings.toml").read(RuleFile).rules)


def rule_table(rules: Iterable[Rule]) -> str:
    """The Markdown table that the docs hold."""
    rows = [("rule", "scope", "when", "requires", "reason"), ("---",) * 5]
    for rule in rules:
        versions = [f"{package} `{specifier}`" for package, specifier in rule.versions.items()]
        files = dict.fromkeys(f"`{one.files}`" for one in rule.code if one.has)
        scope = ", ".join([*versions, *files, *rule.platforms, *(f"role {role}" for role in rule.roles)])
        when = f"`{rule.when}`" if rule.when else "always"
        rows.append((f"`{rule.name}`", scope or "all", when, f"`{rule.require}`", rule.reason))
    cells = (
        (" ".join(cell.split()).replace("|", r"\|").replace("<!", "&lt;!") for cell in row) for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
