"""Rules as data: a named condition with a reason, scoped by version, platform and role."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from titancheck.plan.code import Code
from titancheck.plan.document import Document
from titancheck.plan.expression import holds, names_in

PLATFORMS = ("cpu", "cuda", "npu")
STACK_RULES = Path(__file__).parent.parent / "data" / "rules.toml"
_FIELDS = {
    **dict.fromkeys(("name", "reason", "require", "when"), str),
    **{"versions": dict, "platforms": list, "roles": list, "code": list},
}


@dataclass(frozen=True)
class Rule:
    name: str
    reason: str
    require: str
    when: str  # empty: always
    versions: Mapping[str, str]  # package to specifier; all must match
    platforms: tuple[str, ...]  # empty: every one
    roles: tuple[str, ...]  # empty: every one
    code: tuple[Code, ...] = ()  # of the stack, in which the rule is written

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
        known = [name for name in names_in(self.require) if name in facts]
        values = ", ".join(f"{name} = {json.dumps(facts[name], default=str)}" for name in known)
        return f"rule '{self.name}': {self.reason} It needs {self.require}, but {values}."


@cache
def stack_rules() -> tuple[Rule, ...]:
    """What torchtitan and torchtitan-npu demand of a config."""
    return read_rules(Document(STACK_RULES), roles=())


def read_rules(document: Document, roles: Iterable[str]) -> tuple[Rule, ...]:
    document.check_format()
    rules: dict[str, Rule] = {}
    for index, table in enumerate(document.table.get("rules", [])):
        rule = _read_rule(document, f"rules.{index}", table, tuple(roles))
        if rules.setdefault(rule.name, rule) is not rule:
            raise document.error(f"rules.{index}", f"two rules are named '{rule.name}'. Rename one.")
    return tuple(rules.values())


def _read_rule(document: Document, key: str, table: Any, roles: tuple[str, ...]) -> Rule:
    document.fields(key, table, _FIELDS, required=("name", "reason", "require"))
    for field in table.keys() & {"when", "require"}:
        try:
            names_in(table[field])
        except ValueError as error:
            raise document.error(
                f"{key}.{field}",
                f"cannot read the condition {table[field]!r}: {error}. "
                "Use names, numbers, quoted text, lists, + - * // %, comparisons, in, and, or, not.",
            ) from None
    for specifier in document.names(f"{key}.versions", table.get("versions", {}).values()):
        try:
            SpecifierSet(specifier)
        except InvalidSpecifier:
            message = f"'{specifier}' is no range of versions. Write one such as '>=0.30'."
            raise document.error(f"{key}.versions", message) from None
    return Rule(
        table["name"],
        " ".join(table["reason"].split()),
        table["require"],
        table.get("when", ""),
        table.get("versions", {}),
        document.names(f"{key}.platforms", table.get("platforms", []), PLATFORMS),
        document.names(f"{key}.roles", table.get("roles", []), roles),
        tuple(Code(**one) for one in table.get("code", [])),
    )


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
