"""Every setting with its default. A flag wins, then TITANCHECK_<NAME>, then [tool.titancheck]."""

import argparse
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, ValidationError

from titancheck.environ import environment
from titancheck.errors import UsageError, did_you_mean, near_miss
from titancheck.files import read_toml
from titancheck.strict import adapter, demand

BACKENDS = ("auto", "cpu", "cuda", "npu")
USUAL_RANKS = 2
_WORKFLOWS_OWN = ("TITANCHECK_DEVICE",)


def parse_switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false"):
        raise ValueError("true or false")
    return text == "true"


def _names(value: object) -> object:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return [name for part in parts if (name := str(part).strip())]


def _words(value: object) -> object:
    try:
        return list(map(str, value)) if isinstance(value, list | tuple) else shlex.split(str(value))
    except ValueError:
        raise ValueError("It must be options with every quote closed.") from None


def _backend(name: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"It must be one of {', '.join(BACKENDS)}.")
    return name


def _distinct(ids: tuple[int, ...]) -> tuple[int, ...]:
    if not ids or len(set(ids)) != len(ids):
        raise ValueError("It must be device ids with none repeated, such as 0,1.")
    return ids


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_names)]
Devices = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_names), AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _setting(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Settings:
    backend: Annotated[str, AfterValidator(_backend)] = _setting(
        "auto", "auto, cpu, cuda or npu; auto takes the accelerator that is there"
    )
    devices: Devices | None = _setting(None, "device ids to use (default: all visible)")
    stack: str | None = _setting(None, "torchtitan, torchtitan-npu, or an entry module of yours")
    python: str | None = _setting(None, "the interpreter under test (default: this one)")
    config_path: Path | None = _setting(None, "the base config (default: a tiny one)")
    cases: Path | None = _setting(None, "a Python file with generate_smoke_tests()")
    ngpu: Count | None = _setting(
        None, "leave out cases of more ranks; for verify, explore and preflight, the ranks (default: 2)"
    )
    nnodes: Count = _setting(1, "how many nodes the ranks are spread over")
    launcher: str | None = _setting(None, "torchrun, warm, slurm or ssh (default: warm where that is safe)")
    keep_warm: NonNegativeInt = _setting(600, "idle seconds for which torch stays imported between commands")
    slurm_args: Words = _setting((), "further options for srun: --slurm-args='-p debug'")
    hosts: Names = _setting((), "the ssh launcher's nodes; the first holds the rendezvous")
    ssh_args: Words = _setting((), "further options for ssh: --ssh-args='-p 2222'")
    jobs: Count | None = _setting(None, "most cases at once (default: what the devices allow)")
    timeout: Seconds = _setting(600.0, "seconds that a case's ranks may run")
    hang_timeout: Seconds = _setting(180.0, "seconds without progress on any rank that count as a hang")
    retries: NonNegativeInt = _setting(1, "further attempts after a transient failure")
    fail_on_flaky: bool = _setting(False, "a pass on retry fails the gate")
    require: Names = _setting((), "evidence that the gate demands, such as npu,parity")
    against: str | None = _setting(None, "compare with this commit; a branch means its merge base")
    against_python: str | None = _setting(None, "compare with this interpreter's torch and packages")
    against_stack: str | None = _setting(None, "compare with this stack, such as torchtitan")
    against_backend: Annotated[str, AfterValidator(_backend)] | None = _setting(
        None, "compare with this backend, such as cpu"
    )
    exact: bool = _setting(False, "the other side must give the same bits")
    accept: Names = _setting((), "changes that are meant: a case, a place, parameters, or CASE:WHAT")
    no_cache: bool = _setting(False, "neither read nor write cached references and schemas")
    cache_dir: Path | None = _setting(None, "where the cache lives (default: ~/.cache/titancheck)")
    cache_megabytes: Count = _setting(2048, "the cache's size limit")
    baselines: Path = _setting(Path("baselines"), "the folder of recorded baselines")
    stack_coverage: bool = _setting(False, "measure line coverage of the stack, over all ranks")
    signatures: Paths = _setting((), "TOML files with triage signatures of your own")
    known_defects: Paths = _setting((), "TOML files with known defects of your own")
    plugins: Names = _setting((), "modules or .py files that add checks or launchers")
    scenarios: Path | None = _setting(None, "a TOML file of hardware scenarios")
    explore_with: Names = _setting((), "further features for explore, each as KEY=VALUE")
    explore_without: Names = _setting((), "features that explore leaves out, by name or pattern")

    @property
    def has_other_side(self) -> bool:
        sides = (self.against, self.against_python, self.against_stack, self.against_backend)
        return any(side is not None for side in sides)

    @property
    def cache_root(self) -> Path:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return (self.cache_dir or home / "titancheck").absolute()


_FIELDS = {setting.name: setting for setting in fields(Settings)}


def flag_of(name: str) -> str:
    return "--config_path" if name == "config_path" else f"--{name.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = _FIELDS) -> None:
    """Offer these settings as flags, spelt with - or _."""
    for name in names:
        about = _FIELDS[name].metadata
        spellings = dict.fromkeys([flag_of(name), f"--{name}", f"--{name.replace('_', '-')}"])
        if _FIELDS[name].type is bool:
            parser.add_argument(*spellings, dest=name, action="store_const", const="true", help=about["help"])
        elif name == "accept":  # it may be given several times
            parser.add_argument(
                *spellings,
                action="extend",
                type=lambda text: text.split(","),
                metavar="X",
                help=about["help"],
            )
        else:
            parser.add_argument(*spellings, dest=name, metavar="X", help=about["help"])


def flags_of(settings: Settings) -> list[str]:
    """Those that give these settings to another command."""
    flags = []
    for name, setting in _FIELDS.items():
        if (value := getattr(settings, name)) != setting.default:
            if isinstance(value, tuple):
                value = shlex.join(value) if setting.type == Words else ",".join(map(str, value))
            flags.append(flag_of(name) if value is True else f"{flag_of(name)}={value}")
    return flags


def load_settings(flags: Mapping[str, Any] | None = None, start: Path | None = None) -> Settings:
    """Merge the three sources. `flags` may be `vars(args)`: other keys and None are ignored."""
    start = (start or Path.cwd()).absolute()
    project, table = _project_table(start)
    values, variables = {}, [f"TITANCHECK_{name.upper()}" for name in _FIELDS]
    for variable in sorted(environment().keys() - {*variables, *_WORKFLOWS_OWN}):
        if variable.upper().startswith("TITAN") and (meant := near_miss(variable, variables)):
            raise UsageError(f"the variable {variable} is no setting. Did you mean {meant}?")
    for name in _FIELDS:
        variable = f"TITANCHECK_{name.upper()}"
        if flags and flags.get(name) is not None:
            values[name] = _parse(name, flags[name], flag_of(name), start)
        elif os.environ.get(variable):
            values[name] = _parse(name, os.environ[variable], variable, start)
        elif name in table:
            values[name] = _parse(name, table[name], f"{project}: {name}", project.parent)
    settings = Settings(**values)
    if flags and not settings.has_other_side and "good" not in flags:
        for name in (name for name in ("exact", "accept") if flags.get(name)):
            raise UsageError(f"{flag_of(name)} needs another side to compare with. Name one with --against.")
    return settings


def _parse(name: str, raw: object, origin: str, folder: Path) -> Any:
    kind: Any = _FIELDS[name].type
    try:
        # As text, which is what a flag gives: otherwise true would pass for 1.
        value = adapter(kind).validate_python(str(raw) if isinstance(raw, bool) else raw)
    except ValidationError as error:
        raise UsageError(f"{origin} is '{raw}'. {demand(error.errors()[0])}") from None

    def anchored(one: Any) -> Any:
        if (name == "plugins" and one.endswith(".py")) or (name.endswith("python") and os.sep in one):
            return str(anchored_path(one))
        return anchored_path(one) if isinstance(one, Path) else one

    def anchored_path(path: str | Path) -> Path:
        return folder / os.path.expanduser(path)  # noqa: PTH111 (never raises)

    return tuple(map(anchored, value)) if isinstance(value, tuple) else anchored(value)


def project_files(start: Path) -> list[Path]:
    """The first of these that exists holds the settings."""
    return [folder / "pyproject.toml" for folder in (start, *start.parents)]


def _project_table(start: Path) -> tuple[Path, dict[str, Any]]:
    for project in filter(Path.is_file, project_files(start)):
        whole = read_toml(project)
        tools = whole.get("tool", {})
        if not isinstance(tools, dict) or not isinstance(raw := tools.get("titancheck", {}), dict):
            raise UsageError(f"{project}: tool.titancheck is no table. Write it as [tool.titancheck].")
        tables = [
            *whole,
            *(f"{top}.{name}" for top, one in whole.items() if isinstance(one, dict) for name in one),
        ]
        for name in tables:
            if name != "tool.titancheck" and near_miss(name, ("tool.titancheck", "titancheck")):
                raise UsageError(f"{project}: unknown table [{name}]. Did you mean [tool.titancheck]?")
        table = {key.replace("-", "_"): value for key, value in raw.items()}
        for key in sorted(table.keys() - _FIELDS.keys()):
            raise UsageError(f"{project}: unknown setting '{key}'. {did_you_mean(key, _FIELDS)}")
        return project, table
    return start, {}
