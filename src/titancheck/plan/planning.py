"""From a case and the settings to everything that its launches need."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from titancheck.cases.arguments import Override, parse_overrides, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.errors import UsageError
from titancheck.files import read_toml
from titancheck.plan.assets import stand_ins
from titancheck.plan.backend import REMOTE_LAUNCHERS
from titancheck.plan.config import default_config_path
from titancheck.plan.packages import lacking
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target
from titancheck.worker.protocol import Intents, Source

LONGEST_ON_A_CPU = 256  # tokens of a sequence, in a list that was written for accelerators
_DUMP = re.compile(r"\{dump(?::([^{}]+))?\}")


@dataclass(frozen=True)
class Plan:
    case: OverrideDefinitions
    target: Target
    folder: Path
    config_path: Path
    cwd: Path
    not_run: str = ""  # the reason; the fields below are then left empty
    cannot_run: str = ""  # the same, for a case that nobody asked to leave out
    most_ranks: float = math.inf  # for a launch of a check
    stack: Stack | None = None
    launcher: str | None = None  # for its own runs
    unloads: bool = False  # its own runs unload Python even if they are forked
    runs: tuple[tuple[Override, ...], ...] = ()
    intents: Intents = Intents()  # of the case's own runs
    stand_ins: Path = Path()
    env: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[int, ...] = ()  # a scenario's, in its order

    @property
    def name(self) -> str:
        return self.case.test_name

    @property
    def config_copy(self) -> Path:
        """The trainer reads this clean copy: it would refuse a byte-order mark."""
        return self.folder / "config.toml"

    def argv(self, run: int) -> list[str]:
        return ["--job.config_file", str(self.config_copy), *to_argv(self.runs[run])]

    def source(self, argv: Sequence[str], intents: Intents) -> Source:
        """`intents` go on top of the case's own."""
        intents = replace(self.intents, **intents.stated())
        return Source(tuple(argv), str(self.stand_ins), str(self.folder.parent), intents)


def make_plan(
    case: OverrideDefinitions,
    suite: Suite,
    settings: Settings,
    target: Target,
    find_stack: Callable[[str | None], Stack],
    out: Path,
) -> Plan:
    named = None if suite.base_config_wins else settings.config_path
    config_path = named or suite.base_config or default_config_path(settings, suite.file)
    cwd = (suite.working_dir or Path.cwd()).absolute()
    plan = Plan(case, target, out / case.test_name, config_path, cwd)
    read_toml(config_path)
    if reason := _why_not(case, settings, target):
        return replace(plan, not_run=reason)
    local = target.backend != "cpu" and (settings.launcher or case.launcher) not in REMOTE_LAUNCHERS
    devices = len(target.devices) * settings.nnodes if local else math.inf
    ranks = max(case.ngpu, case.reference_ngpu)
    if ranks > devices and not case.scenario:
        fix = f"To leave such cases out, pass --ngpu {devices}."
        return replace(plan, cannot_run=f"needs {ranks} devices, and there are {devices}. {fix}")
    plan = replace(plan, most_ranks=min(devices, settings.ngpu or math.inf))
    if refusal := suite.refusals.get(plan.name):
        raise UsageError(f"case '{plan.name}': {refusal}. Leave the case out with --exclude {plan.name}.")
    if case.ngpu % settings.nnodes:
        raise UsageError(
            f"case '{plan.name}': {case.ngpu} ranks do not divide among {settings.nnodes} nodes. "
            "Change --nnodes."
        )

    def fill(text: str) -> str:
        return _DUMP.sub(lambda found: str(out / _needed(case, found[1]) / "dump"), text)

    runs = []
    for run in case.override_args:
        own = [Override(one.key, tuple(map(fill, one.values))) for one in parse_overrides(run)]
        latest = {one.key: one for one in own if one.key not in ("job.dump_folder", "dump_folder")}
        runs.append(tuple(latest.values()))
    env = {name: fill(value) for name, value in case.env_vars.items()}
    plan = replace(
        plan,
        stack=find_stack(case.stack or settings.stack),
        runs=tuple(runs),
        env=env,
        launcher=case.launcher,
    )
    shortened = suite.for_accelerators and target.backend == "cpu"
    intents = replace(suite.intents, contained=True, longest_sequence=LONGEST_ON_A_CPU if shortened else None)
    plan = replace(
        plan,
        intents=intents,
        stand_ins=stand_ins(out / ".titancheck-assets" if settings.no_cache else settings.cache_root),
    )
    return _placed(plan, case.scenario, settings) if case.scenario else plan


def rank_environment(target: Target, nnodes: int = 1) -> dict[str, str]:
    """What every launcher gives its ranks. The user's own environment wins, but reports to no service."""
    env = {"PYTHONUNBUFFERED": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    if target.backend != "npu":
        env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # a torch-npu without CANN would break `import torch`
    if target.backend == "cpu":
        env["OMP_NUM_THREADS"] = "1"  # a core a rank, and sums in one order whatever the rank count
    if target.backend == "npu":  # or HCCL and matrix products sum in another order each time
        env |= {"HCCL_DETERMINISTIC": "true", "CLOSE_MATMUL_K_SHIFT": "1"}
    if nnodes == 1:
        env["GLOO_SOCKET_IFNAME"] = "lo"  # a container's host name often does not resolve
    return {name: os.environ.get(name, value) for name, value in env.items()} | {"WANDB_MODE": "disabled"}


def _why_not(case: OverrideDefinitions, settings: Settings, target: Target) -> str:
    if case.disabled:
        return f"disabled: {case.reason}" if case.reason else "disabled"
    if target.backend not in case.backends:
        return f"needs backend {' or '.join(case.backends)}" + (f": {case.reason}" if case.reason else "")
    if reason := lacking(target, case.packages):
        return reason
    ranks = max(case.ngpu, case.reference_ngpu)
    if settings.ngpu and ranks > settings.ngpu and not case.scenario:
        return f"needs {ranks} ranks, and --ngpu is {settings.ngpu}"
    return ""


def _needed(case: OverrideDefinitions, name: str | None) -> str:
    if name and name not in case.needs:
        raise UsageError(f"case '{case.test_name}' uses {{dump:{name}}}. Add needs=['{name}'] to it.")
    return name or case.test_name


def _placed(plan: Plan, scenario: str, settings: Settings) -> Plan:
    from titancheck.plan.scenarios import scenario_for_case

    placement = scenario_for_case(settings, scenario)
    if (placement.backend, len(placement.devices)) != (plan.target.backend, plan.case.ngpu):
        raise UsageError(
            f"case '{plan.name}' has {plan.case.ngpu} ranks on {plan.target.backend}, "
            f"but scenario '{scenario}' has "
            f"{len(placement.devices)} devices on {placement.backend}. Change ngpu or --backend."
        )
    return replace(plan, env={**placement.env, **plan.env}, devices=placement.devices)
