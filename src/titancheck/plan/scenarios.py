"""Holds a launch to a hardware scenario, and splits its devices among the roles. Nothing is guessed."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_text
from titancheck.plan.backend import find_target
from titancheck.plan.expression import MissingFactError
from titancheck.plan.preflight.environment import check_environment
from titancheck.plan.problem import Problem, refuse
from titancheck.plan.scenario_file import (
    Profile,
    Scenario,
    ScenarioFile,
    is_version,
    option_keys,
    read_scenarios,
)
from titancheck.plan.settings import Settings, parse_switch


@dataclass(frozen=True)
class Placement:
    scenario: str
    backend: str
    model: str
    devices: tuple[int, ...]  # in the order given
    roles: Mapping[str, tuple[int, ...]]
    env: Mapping[str, str]  # the profile's variables that are set
    options: Mapping[str, Mapping[str, Any]]  # by role


def scenario_for_case(
    settings: Settings, name: str, overrides: Sequence[Override] = (), *, static: bool = True
) -> Placement:
    """The placement, or a UsageError with every problem. Unless `static`, the devices are probed too."""
    placement, problems = check_scenario(settings, name, overrides)
    refuse(problems or ([] if static else probe_scenario(settings, placement)))
    return placement


def check_scenario(
    settings: Settings, name: str, overrides: Sequence[Override] = (), model: str | None = None
) -> tuple[Placement, list[Problem]]:
    """Probes no device. The placement has no roles when the devices do not fit."""
    if settings.scenarios is None:
        raise UsageError(
            f"scenario '{name}' needs its file. Name it with --scenarios, or in [tool.titancheck]."
        )
    file = read_scenarios(settings.scenarios)
    if name not in file.scenarios:
        raise file.document.error("", f"unknown scenario '{name}'. {did_you_mean(name, file.scenarios)}")
    scenario = file.scenarios[name]
    faults = list(_backend_faults(file, scenario, settings))
    devices = _devices(file, scenario, settings, faults)
    model = (model or "").strip() or _input(file, "model") or scenario.model
    if not model:
        faults.append(f"no model was given. {_how_to_give(file, 'model')}")
    profile = file.profiles.get(scenario.profile, Profile())
    env = {it: os.environ[it] for it in (*profile.required, *profile.optional) if os.getenv(it, "").strip()}
    faults += [
        f"profile {scenario.profile} requires {variable}, which is not set. Export it."
        for variable in profile.required
        if variable not in env
    ]
    given = _read_overrides(file, scenario, overrides, faults)
    options = {role: _options_of(role, file.options, scenario.options, given) for role in scenario.roles}
    ids = iter(devices)
    roles = {role: tuple(next(ids) for _ in range(size)) for role, size in scenario.roles.items() if devices}
    placement = Placement(name, scenario.backend, model, devices, roles, env, options)
    versions = {package: given.get(f"versions.{package}", it) for package, it in file.versions.items()}
    faults += _broken_rules(file, scenario, placement, versions)
    return placement, [Problem("scenario", f"scenario '{name}'", fault) for fault in faults]


def probe_scenario(settings: Settings, placement: Placement) -> list[Problem]:
    """What only this machine can tell: the devices work and are free, and the model's folder is there."""
    problems = []
    if placement.model.startswith(("/", "./", "../")) and not os.path.exists(placement.model):  # noqa: PTH110
        problems.append(
            Problem("asset", "", f"the model {placement.model} does not exist. Correct the path.")
        )
    try:
        target = find_target(replace(settings, backend=placement.backend, devices=placement.devices or None))
    except UsageError as error:
        return [*problems, Problem("environment", "", str(error))]
    return problems + check_environment(target, [], None)


def _input(file: ScenarioFile, what: str) -> str:
    return os.environ.get(file.inputs.get(what, ""), "").strip()


def _how_to_give(file: ScenarioFile, what: str) -> str:
    return f"Set {file.inputs[what]}, or pass --{what}." if what in file.inputs else f"Pass --{what}."


def _backend_faults(file: ScenarioFile, scenario: Scenario, settings: Settings) -> Iterator[str]:
    flagged = settings.backend != "auto"
    given = settings.backend if flagged else _input(file, "backend")
    if not given:
        yield f"no backend was given, and it needs {scenario.backend}. {_how_to_give(file, 'backend')}"
    elif given.lower().replace("gpu", "cuda") != scenario.backend:
        source = "--backend" if flagged else file.inputs["backend"]
        yield f"it needs backend {scenario.backend}, but {source} is '{given}'. Choose another scenario."


def _devices(
    file: ScenarioFile, scenario: Scenario, settings: Settings, faults: list[str]
) -> tuple[int, ...]:
    source = "--devices" if settings.devices else file.inputs.get("devices")
    text = ",".join(map(str, settings.devices)) if settings.devices else _input(file, "devices")
    words = [word.strip() for word in text.split(",")]
    wanted = f"it needs exactly {scenario.devices} unique devices"
    if not text:
        found = [f"no devices were given, and {wanted}. {_how_to_give(file, 'devices')}"]
    elif not all(word.isdecimal() for word in words):
        found = [f"{source} is '{text}'. It must be device ids with commas between them."]
    else:
        ids = tuple(map(int, words))
        repeated = sorted({id_ for id_ in ids if ids.count(id_) > 1})
        found = [f"device {id_} is repeated in {source} ({text}), and {wanted}." for id_ in repeated]
        if len(ids) != scenario.devices:
            found.append(f"{wanted}, but {source} names {len(ids)}. Change the list, or the scenario.")
        if not found:
            return ids
    faults += found
    return ()


def _read_overrides(
    file: ScenarioFile, scenario: Scenario, overrides: Sequence[Override], faults: list[str]
) -> dict[str, Any]:
    valid = option_keys(file.options, scenario.roles)
    valid |= {f"versions.{package}": version for package, version in file.versions.items()}
    spelt = {key.replace("-", "_"): key for key in valid}
    given = {}
    for override in overrides:
        text = " ".join(override.values)
        if override.key not in spelt:
            faults.append(f"unknown option '{override.key}'. {did_you_mean(override.key, valid)}")
            continue
        key = spelt[override.key]
        try:
            given[key] = _like(valid[key], text, is_a_version=key.startswith("versions."))
        except ValueError:
            faults.append(
                f"--{key} is '{text}'. It must be a value like {json.dumps(valid[key], default=str)}."
            )
    return given


def _like(default: Any, text: str, *, is_a_version: bool) -> Any:
    if isinstance(default, bool):
        return parse_switch(text or "true")
    if not text or (is_a_version and not is_version(text)):
        raise ValueError(text)
    if isinstance(default, int | float):
        return type(default)(text)
    return text.split(",") if isinstance(default, list) else text


def _options_of(role: str, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """A later layer wins; within one, the role's own value does."""
    return {
        name: next(it[key] for it in reversed(layers) for key in (f"{role}.{name}", name) if key in it)
        for name in layers[0]
    }


def _architecture(model: str) -> str:
    """What a Hugging Face folder says that it holds; empty for any other model."""
    try:
        return str(json.loads(read_text(Path(model) / "config.json"))["architectures"][0])
    except (UsageError, ValueError, LookupError, TypeError):
        return ""


def _broken_rules(
    file: ScenarioFile, scenario: Scenario, placement: Placement, versions: Mapping[str, str]
) -> Iterator[str]:
    shared = {"backend": scenario.backend, "model": placement.model}
    shared["architecture"] = _architecture(placement.model) if placement.model else ""
    for index, rule in enumerate(file.rules):
        breaches: dict[str, list[str]] = {}
        for role, ranks in scenario.roles.items():
            facts = {**placement.options[role], **shared, "role": role, "ranks": ranks}
            try:
                if rule.binds(versions, scenario.backend, role) and (breach := rule.breach(facts)):
                    breaches.setdefault(breach, []).append(role)
            except MissingFactError as missing:
                message = f"rule '{rule.name}' reads '{missing}', which is no option. "
                raise file.document.error(
                    f"rules.{index}", message + did_you_mean(str(missing), facts)
                ) from None
            except (ArithmeticError, TypeError) as error:
                message = (
                    f"rule '{rule.name}' cannot be decided: {error}. Correct it, or the options it reads."
                )
                raise file.document.error(f"rules.{index}", message) from None
        for breach, roles in breaches.items():
            yield breach if len(roles) == len(scenario.roles) else f"role {', '.join(roles)}: {breach}"
