"""Every setting with its default. A flag wins, then TITANCHECK_<NAME>, then [tool.titancheck]."""

import argparse
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_toml

BACKENDS = ("auto", "cpu", "cuda", "npu")


def parse_switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false"):
        raise ValueError("true or false")
    return text == "true"


def _names(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(name for part in parts if (name := str(part).strip()))


def _words(value: object) -> tuple[str, ...]:
    try:
        return tuple(map(str, value) if isinstance(value, list | tuple) else shlex.split(str(value)))
    except ValueError:
        raise ValueError("options with every quote closed") from None


def _whole(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not str(value).strip().isdecimal() or int(str(value)) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(str(value))

    return parse


def _seconds(value: object) -> float:
    try:
        if 0 < (seconds := float(str(value))) < float("inf"):
            return seconds
    except ValueError:
        pass
    raise ValueError("a number of seconds above 0")


def _backend(value: object) -> str:
    if value not in BACKENDS:
        raise ValueError(f"one of {', '.join(BACKENDS)}")
    return str(value)


def _devices(value: object) -> tuple[int, ...]:
    ids = _names(value)
    if not ids or not all(id_.isdecimal() for id_ in ids):
        raise ValueError("device ids such as 0,1")
    if len(set(map(int, ids))) != len(ids):
        raise ValueError("device ids with none repeated")
    return tuple(map(int, ids))


def _path(value: object) -> Path:
    return Path(str(value)).expanduser()


def _paths(value: object) -> tuple[Path, ...]:
    return tuple(map(_path, _names(value)))


def _setting(default: Any, parse: Callable[[object], Any], text: str) -> Any:
    return field(default=default, metadata={"parse": parse, "help": text})


@dataclass(frozen=True)
class Settings:
    backend: str = _setting(
        "auto", _backend, "auto, cpu, cuda or npu; auto takes the accelerator that is there"
    )
    devices: tuple[int, ...] | None = _setting(None, _devices, "device ids to use (default: all visible)")
    stack: str | None = _setting(None, str, "torchtitan, torchtitan-npu, or an entry module of yours")
    python: str | None = _setting(None, str, "the interpreter under test (default: this one)")
    config_path: Path | None = _setting(None, _path, "the base config (default: a tiny one)")
    cases: Path | None = _setting(None, _path, "a Python file with generate_smoke_tests()")
    ngpu: int = _setting(2, _whole(1), "how many ranks may be used")
    nnodes: int = _setting(1, _whole(1), "how many nodes the ranks are spread over")
    launcher: str | None = _setting(
        None, str, "torchrun, warm, slurm or ssh (default: warm where that is safe)"
    )
    slurm_args: tuple[str, ...] = _setting((), _words, "further options for srun: --slurm-args='-p debug'")
    hosts: tuple[str, ...] = _setting((), _names, "the ssh launcher's nodes; the first holds the rendezvous")
    ssh_args: tuple[str, ...] = _setting((), _words, "further options for ssh: --ssh-args='-p 2222'")
    jobs: int | None = _setting(None, _whole(1), "most cases at once (default: what the devices allow)")
    timeout: float = _setting(600.0, _seconds, "seconds that a case's ranks may run")
    hang_timeout: float = _setting(
        180.0, _seconds, "seconds without progress on any rank that count as a hang"
    )
    retries: int = _setting(1, _whole(0), "further attempts after a transient failure")
    fail_on_flaky: bool = _setting(False, parse_switch, "a pass on retry fails the gate")
    require: tuple[str, ...] = _setting((), _names, "evidence that the gate demands, such as npu,parity")
    no_cache: bool = _setting(False, parse_switch, "neither read nor write cached references and schemas")
    cache_dir: Path | None = _setting(None, _path, "where the cache lives (default: ~/.cache/titancheck)")
    cache_megabytes: int = _setting(2048, _whole(1), "the cache's size limit")
    baselines: Path = _setting(Path("baselines"), _path, "the folder of recorded baselines")
    stack_coverage: bool = _setting(False, parse_switch, "measure line coverage of the stack, over all ranks")
    signatures: tuple[Path, ...] = _setting((), _paths, "TOML files with triage signatures of your own")
    known_defects: tuple[Path, ...] = _setting((), _paths, "TOML files with known defects of your own")
    plugins: tuple[str, ...] = _setting((), _names, "modules or .py files that add checks or launchers")
    scenarios: Path | None = _setting(None, _path, "a TOML file of hardware scenarios")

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
        if about["parse"] is parse_switch:
            parser.add_argument(*spellings, dest=name, action="store_const", const="true", help=about["help"])
        else:
            parser.add_argument(*spellings, dest=name, metavar="X", help=about["help"])


def load_settings(flags: Mapping[str, Any] | None = None, start: Path | None = None) -> Settings:
    """Merge the three sources. `flags` may be `vars(args)`: other keys and None are ignored."""
    start = (start or Path.cwd()).absolute()
    project, table = _project_table(start)
    values = {}
    for name in _FIELDS:
        variable = f"TITANCHECK_{name.upper()}"
        if flags and flags.get(name) is not None:
            values[name] = _parse(name, flags[name], flag_of(name), start)
        elif os.environ.get(variable):
            values[name] = _parse(name, os.environ[variable], variable, start)
        elif name in table:
            values[name] = _parse(name, table[name], f"{project}: {name}", project.parent)
    return Settings(**values)


def _parse(name: str, raw: object, origin: str, folder: Path) -> Any:
    parse = _FIELDS[name].metadata["parse"]
    try:
        value = parse(raw)
    except ValueError as wanted:
        raise UsageError(f"{origin} is '{raw}'. It must be {wanted}.") from None
    if parse is _paths:
        return tuple(folder / path for path in value)
    if name == "plugins":
        return tuple(str(folder / plugin) if plugin.endswith(".py") else plugin for plugin in value)
    if name == "python" and os.sep in value:
        return str(folder / _path(value))
    return folder / value if parse is _path else value


def _project_table(start: Path) -> tuple[Path, dict[str, Any]]:
    for folder in (start, *start.parents):
        project = folder / "pyproject.toml"
        if project.is_file():
            raw = read_toml(project).get("tool", {}).get("titancheck", {})
            table = {key.replace("-", "_"): value for key, value in raw.items()}
            for key in sorted(table.keys() - _FIELDS.keys()):
                raise UsageError(f"{project}: unknown setting '{key}'. {did_you_mean(key, _FIELDS)}")
            return project, table
    return start, {}
