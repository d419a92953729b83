"""titancheck preflight: every check that needs no training, on demand."""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override, parse_overrides
from titancheck.errors import ExitCode, UsageError
from titancheck.files import read_toml
from titancheck.launch import host
from titancheck.plan import memory, twins
from titancheck.plan.assets import stand_ins
from titancheck.plan.backend import find_target
from titancheck.plan.config import default_config_path
from titancheck.plan.interpreter import ask_stack, find_stack
from titancheck.plan.preflight import Candidate, Inspector, Problem, check_environment, review_configs
from titancheck.plan.rules import rule_table, stack_rules
from titancheck.plan.scenario_file import read_scenarios
from titancheck.plan.scenarios import check_scenario, probe_scenario
from titancheck.plan.settings import USUAL_RANKS, Settings, add_flags, load_settings
from titancheck.worker.protocol import Inspections
from titancheck.worker.redact import redact

SETTINGS = (
    "config_path",
    "ngpu",
    "backend",
    "devices",
    "stack",
    "python",
    "scenarios",
    "no_cache",
    "cache_dir",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, SETTINGS)
    parser.add_argument("--scenario", metavar="NAME", help="check a launch against this scenario")
    parser.add_argument("--model", metavar="X", help="the scenario's model")
    parser.add_argument("--static", action="store_true", help="probe no device")
    parser.add_argument(
        "--memory", action="store_true", help="build the full model with no memory, and say what a rank holds"
    )
    parser.add_argument(
        "--device-gb", type=float, metavar="G", help="for --memory: the memory of a device on another machine"
    )
    parser.add_argument("--json", action="store_true", help='print {"ok", "problems", "warnings", "roles"}')
    parser.add_argument("--rules", action="store_true", help="print the rules: the stacks', or --scenarios'")
    parser.epilog = "After -- come trainer overrides or, with --scenario, that scenario's options."
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace) -> int:
    problems: list[Problem] = []
    passed: list[str] = []
    roles: dict[str, list[int]] = {}
    more: dict[str, Any] = {}
    try:
        settings = load_settings(vars(args))
        if args.rules:
            own = settings.scenarios if args.scenarios else None
            print(rule_table(read_scenarios(own).rules if own else stack_rules()))
            return ExitCode.PASSED
        overrides = parse_overrides(args.overrides)
        if args.device_gb is not None and not (args.memory and 0 < args.device_gb < math.inf):
            raise UsageError("--device-gb takes a number above 0, and goes with --memory.")
        if args.memory:
            if args.scenario is not None:
                raise UsageError("--memory takes a config, and no --scenario. Make two commands of it.")
            passed += _check_memory(settings, overrides, args.device_gb, problems, more, static=args.static)
        elif args.scenario is not None:
            placement, problems = check_scenario(settings, args.scenario, overrides, args.model)
            roles = {role: list(ids) for role, ids in placement.roles.items()}
            if not problems and not args.static:
                problems += probe_scenario(settings, placement)
            passed.append(f"scenario {args.scenario}: {placement.model} on {placement.backend}")
            passed += [f"  {role}: {','.join(map(str, ids))}" for role, ids in roles.items()]
            if args.config_path and placement.devices:
                settings = replace(settings, backend=placement.backend, ngpu=len(placement.devices))
                passed.append(_check_training(settings, (), problems, static=True))
        elif args.scenarios or args.model:
            known = ", ".join(read_scenarios(settings.scenarios).scenarios) if settings.scenarios else ""
            raise UsageError(f"name the scenario to check with --scenario{known and ': '}{known}.")
        else:
            passed.append(_check_training(settings, overrides, problems, static=args.static))
    except UsageError as error:
        problems.append(Problem("environment", "", str(error)))
    lines = list(dict.fromkeys(redact(str(one)) for one in problems if one.kind != "warning"))
    warnings = list(dict.fromkeys(redact(str(one)) for one in problems if one.kind == "warning"))
    for line in () if args.json else warnings:
        print(f"warning: {line}", file=sys.stderr)
    if args.json:
        print(json.dumps({"ok": not lines, "problems": lines, "warnings": warnings, "roles": roles, **more}))
    elif lines:
        if args.memory and passed[1:]:
            print("\n".join(passed[1:]))
        print("\n".join(f"error: {line}" for line in lines), file=sys.stderr)
    else:
        print("ok: " + "\n".join([*passed, *(["no device was probed (--static)"] if args.static else [])]))
    return ExitCode.USAGE_ERROR if lines else ExitCode.PASSED


def _check_training(
    settings: Settings, overrides: Sequence[Override], problems: list[Problem], *, static: bool
) -> str:
    """Adds to `problems`, and says what was checked."""
    path, ranks = default_config_path(settings), settings.ngpu or USUAL_RANKS
    read_toml(path)
    try:
        target = find_target(settings, static=static)
    except UsageError as error:  # the config's problems are still worth knowing
        problems.append(Problem("environment", "", str(error)))
        target, static = find_target(settings, static=True), True
    stack = find_stack(target, settings.stack)
    problems += check_environment(target, [stack], None if static else Path.cwd())
    if not static and 0 < len(target.devices) < ranks:
        remark = f"--ngpu is {ranks}, and this machine has {len(target.devices)} devices to use."
        problems.append(
            Problem("environment", "", f"{remark} Lower it, or pass --static to plan for another.")
        )
    ask = partial(ask_stack, target, stack, {}, Path.cwd(), answer=Inspections)
    inspector = Inspector(
        target, stack, ask, None if settings.no_cache else settings.cache_root, Path.cwd(), {}
    )
    with tempfile.TemporaryDirectory(prefix="titancheck-") as scratch:
        generated = stand_ins(Path(scratch) if settings.no_cache else settings.cache_root)
        candidate = Candidate(path, overrides, ranks, "command line", generated, first_run=True)
        (review,) = review_configs(inspector, [candidate])
    problems += [*review.problems, *review.warnings]
    return (
        f"{path} suits {stack.name} {stack.version} on {ranks} ranks\n"
        f"backend {target.backend}: {target.backend_reason}"
    )


def _check_memory(
    settings: Settings,
    overrides: Sequence[Override],
    device_gb: float | None,
    problems: list[Problem],
    more: dict[str, Any],
    *,
    static: bool,
) -> list[str]:
    """Adds to `problems`, and to `more` for --json. Says what was checked, and then what it found."""
    from titancheck.runner.production import Production

    path, target = default_config_path(settings), find_target(settings, static=static or bool(device_gb))
    stack = find_stack(target, settings.stack)
    on_host = target.backend == "cpu" and not device_gb
    room = device_gb * memory.GB if device_gb else memory.smallest_device(target)
    if not (room or on_host):
        raise UsageError("with --static, no device's memory is known. Give it with --device-gb.")
    with Production(settings, target, stack, path, overrides) as production:
        ranks = settings.ngpu or twins.least_world(production.config)
        review = production.review(ranks)
        found = review.problems
        problems += review.warnings
        elsewhere = [one for one in found if device_gb and one.kind == "asset"]
        problems += [one for one in found if one not in elsewhere]
        if any(one.kind != "asset" for one in found):
            return []
        weights = production.weights(ranks)
    fullest = max(weights, key=lambda one: one.held(on_host))
    need, what = fullest.held(on_host), "a device"
    if on_host or not room:
        need = sum(one.held(on_host) for one in weights) * ranks // len(weights)
        room, what = host.usable_megabytes() << 20, "this host"
    more["memory"] = {"ranks": ranks, "needed": need, "available": int(room), **vars(fullest)}
    del more["memory"]["refusal"]
    sizes = f"{what} must hold at least {memory.gigabytes(need)}, and has {memory.gigabytes(room)}"
    if need > room:
        problems.append(Problem("rule", "", f"{sizes}. Shard over more ranks, or try 'verify --shrink'."))
    return [
        f"{path} builds at its full size with {stack.name} {stack.version}, and {sizes}",
        f"the fullest of {ranks} ranks holds {memory.describe(fullest, on_host)}",
        memory.LOWER_BOUND,
        *(f"not on this machine: {one}" for one in elsewhere),
    ]
