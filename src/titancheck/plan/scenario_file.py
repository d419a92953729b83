"""Reads a file of hardware scenarios. docs/preflight.md describes the format."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from titancheck.errors import did_you_mean
from titancheck.plan.config import flatten
from titancheck.plan.document import Document
from titancheck.plan.rules import PLATFORMS, Rule, read_rules

_TABLES = ("inputs", "versions", "options", "profiles", "scenarios")
_FILE = {"format": int, "rules": list, **dict.fromkeys(_TABLES, dict)}
_INPUTS = dict.fromkeys(("backend", "devices", "model"), str)
_PROFILE = {"required": list, "optional": list}
_SCENARIO = {
    **dict.fromkeys(("description", "backend", "model", "profile"), str),
    **{"devices": int, "roles": dict, "options": dict},
}
GIVEN_FACTS = ("backend", "model", "architecture", "role", "ranks")


@dataclass(frozen=True)
class Profile:
    name: str = ""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scenario:
    name: str
    backend: str
    model: str  # empty where the user names it
    devices: int
    roles: Mapping[str, int]  # in the order in which they take devices
    profile: Profile
    options: Mapping[str, Any]  # "dp" for every role, "ffn.dp" for one


@dataclass(frozen=True)
class ScenarioFile:
    document: Document
    inputs: Mapping[str, str]  # the variables that hold backend, devices and model
    versions: Mapping[str, str]
    options: Mapping[str, Any]  # every option, with its default
    scenarios: Mapping[str, Scenario]
    rules: tuple[Rule, ...]


def read_scenarios(path: Path) -> ScenarioFile:
    document = Document(path)
    document.check_format()
    table = document.table
    document.fields("", table, _FILE, required=["scenarios"])
    document.fields("inputs", table.get("inputs", {}), _INPUTS)
    options, versions = table.get("options", {}), table.get("versions", {})
    for name, value in options.items():
        if name in GIVEN_FACTS or not name.isidentifier() or isinstance(value, dict):
            raise document.error(
                f"options.{name}",
                f"'{name}' cannot be an option. It must be one word other than {', '.join(GIVEN_FACTS)}, "
                "and hold no table.",
            )
    for package, version in versions.items():
        if not is_version(version):
            raise document.error(
                f"versions.{package}", f'{version!r} is no version. Write one like "0.30.0".'
            )
    profiles = {name: _profile(document, name, it) for name, it in table.get("profiles", {}).items()}
    scenarios = {name: _scenario(document, name, it, profiles) for name, it in table["scenarios"].items()}
    rules = read_rules(document, {role for scenario in scenarios.values() for role in scenario.roles})
    for index, rule in enumerate(rules):
        # A rule scoped to a version that nobody states would never apply, and nobody would notice.
        for package in rule.versions.keys() - versions.keys():
            message = f"rule '{rule.name}' depends on the version of '{package}'. State it in [versions]."
            raise document.error(f"rules.{index}.versions", message)
    return ScenarioFile(document, table.get("inputs", {}), versions, options, scenarios, rules)


def is_version(text: object) -> bool:
    try:
        return isinstance(text, str) and bool(Version(text))
    except InvalidVersion:
        return False


def _profile(document: Document, name: str, table: Any) -> Profile:
    key = f"profiles.{name}"
    document.fields(key, table, _PROFILE)
    return Profile(name, *(document.names(f"{key}.{field}", table.get(field, [])) for field in _PROFILE))


def _scenario(document: Document, name: str, table: Any, profiles: Mapping[str, Profile]) -> Scenario:
    key = f"scenarios.{name}"
    document.fields(key, table, _SCENARIO, required=("backend", "devices", "roles"))
    document.names(f"{key}.backend", [table["backend"]], PLATFORMS)
    if "profile" in table:
        document.names(f"{key}.profile", [table["profile"]], profiles)
    roles, count = table["roles"], table["devices"]
    if not all(type(size) is int and size > 0 for size in roles.values()) or sum(roles.values()) != count:
        message = f"the roles of '{name}' are {roles}. Their sizes must be above 0, and add up to {count}."
        raise document.error(f"{key}.roles", message)
    declared = document.table.get("options", {})
    valid = option_keys(declared, roles)
    options = flatten(table.get("options", {}))
    for option, value in options.items():
        if option not in valid:
            message = f"unknown option '{option}': it is not in [options]. {did_you_mean(option, valid)}"
            raise document.error(f"{key}.options.{option}", message)
        if type(value) is not type(valid[option]):
            message = f"'{option}' is {value!r}. It must have the type of its default, {valid[option]!r}."
            raise document.error(f"{key}.options.{option}", message)
    profile = profiles.get(table.get("profile"), Profile())
    return Scenario(name, table["backend"], table.get("model", ""), count, roles, profile, options)


def option_keys(options: Mapping[str, Any], roles: Mapping[str, int]) -> dict[str, Any]:
    """Every way to name an option, for all roles or for one, with its default."""
    prefixes = ["", *(f"{role}." for role in roles)]
    return {prefix + name: default for prefix in prefixes for name, default in options.items()}
