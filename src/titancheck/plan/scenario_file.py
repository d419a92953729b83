"""Reads a file of hardware scenarios. docs/preflight.md describes the format."""
# ruff: noqa: RUF012 (pydantic copies defaults)

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field

from titancheck.errors import did_you_mean
from titancheck.plan.config import flatten
from titancheck.plan.document import Document
from titancheck.plan.rules import Platform, Rule, RuleFile
from titancheck.strict import Name, Strict

GIVEN_FACTS = ("backend", "model", "architecture", "role", "ranks")


def is_version(text: str) -> bool:
    try:
        return bool(Version(text))
    except InvalidVersion:
        return False


def _version(text: str) -> str:
    if not is_version(text):
        raise ValueError('That is no version. Write one like "0.30.0".')
    return text


class Profile(Strict):
    required: list[Name] = []
    optional: list[Name] = []


class Scenario(Strict):
    description: str = ""
    backend: Platform
    model: str = ""  # empty where the user names it
    devices: int
    roles: dict[str, Annotated[int, Field(gt=0)]] = Field(min_length=1)  # they take devices in this order
    profile: str = ""
    # "dp" for every role, "ffn.dp" for one
    options: Annotated[dict[str, Any], AfterValidator(lambda table: flatten(table))] = {}


class _Inputs(Strict):
    backend: str = ""
    devices: str = ""
    model: str = ""


class _File(RuleFile):
    inputs: _Inputs = _Inputs()
    versions: dict[str, Annotated[str, AfterValidator(_version)]] = {}
    options: dict[str, Any] = {}
    profiles: dict[str, Profile] = {}
    scenarios: dict[str, Scenario] = Field(min_length=1)


@dataclass(frozen=True)
class ScenarioFile:
    document: Document
    inputs: Mapping[str, str]  # the variables that hold backend, devices and model
    versions: Mapping[str, str]
    options: Mapping[str, Any]  # every option, with its default
    profiles: Mapping[str, Profile]
    scenarios: Mapping[str, Scenario]
    rules: tuple[Rule, ...]


def read_scenarios(path: Path) -> ScenarioFile:
    document = Document(path)
    file = document.read(_File)
    for name, value in file.options.items():
        if name in GIVEN_FACTS or not name.isidentifier() or isinstance(value, dict):
            raise document.error(
                f"options.{name}",
                f"'{name}' cannot be an option. It must be one word other than {', '.join(GIVEN_FACTS)}, "
                "and hold no table.",
            )
    for name, scenario in file.scenarios.items():
        _check_scenario(document, file, name, scenario)
    roles = {role for scenario in file.scenarios.values() for role in scenario.roles}
    for index, rule in enumerate(file.rules):
        if rule.name in (earlier.name for earlier in file.rules[:index]):
            raise document.error(f"rules.{index}", f"two rules are named '{rule.name}'. Rename one.")
        # A rule with a role or a version that nobody states would never apply, and nobody would notice.
        for role in set(rule.roles) - roles:
            raise document.error(
                f"rules.{index}.roles", f"unknown role '{role}'. {did_you_mean(role, roles)}"
            )
        for package in rule.versions.keys() - file.versions.keys():
            message = f"rule '{rule.name}' depends on the version of '{package}'. State it in [versions]."
            raise document.error(f"rules.{index}.versions", message)
    inputs = file.inputs.model_dump(exclude_defaults=True)
    return ScenarioFile(
        document, inputs, file.versions, file.options, file.profiles, file.scenarios, tuple(file.rules)
    )


def _check_scenario(document: Document, file: _File, name: str, scenario: Scenario) -> None:
    key, roles = f"scenarios.{name}", scenario.roles
    if scenario.profile and scenario.profile not in file.profiles:
        message = f"unknown profile '{scenario.profile}'. {did_you_mean(scenario.profile, file.profiles)}"
        raise document.error(f"{key}.profile", message)
    if sum(roles.values()) != scenario.devices:
        message = f"the roles of '{name}' are {roles}. Their sizes must add up to {scenario.devices}."
        raise document.error(f"{key}.roles", message)
    valid = option_keys(file.options, roles)
    for option, value in scenario.options.items():
        if option not in valid:
            message = f"unknown option '{option}': it is not in [options]. {did_you_mean(option, valid)}"
            raise document.error(f"{key}.options.{option}", message)
        if type(value) is not type(valid[option]):
            message = f"'{option}' is {value!r}. It must have the type of its default, {valid[option]!r}."
            raise document.error(f"{key}.options.{option}", message)


def option_keys(options: Mapping[str, Any], roles: Mapping[str, int]) -> dict[str, Any]:
    """Every way to name an option, for all roles or for one, with its default."""
    prefixes = ["", *(f"{role}." for role in roles)]
    return {prefix + name: default for prefix in prefixes for name, default in options.items()}
