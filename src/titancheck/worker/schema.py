"""Describes what a stack accepts. The adapter lists its keys, models, converters and datasets."""

import contextlib
import dataclasses
import importlib
import importlib.util
import re
import sys
import types
import typing
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import adapters

_MAIN_GUARD = re.compile(r"""^if __name__ == ["']__main__["']""", re.MULTILINE)


def answer(payload: dict[str, Any]) -> dict[str, Any]:
    """An error names the key whose value could not be loaded."""
    if payload["cwd"] and payload["cwd"] not in sys.path:
        sys.path.insert(0, payload["cwd"])
    importlib.import_module("torchtitan.train")
    _import_entry(payload["entry"])
    described = adapters.current().describe(payload)
    if "error" in described:
        return dict(described)
    return {**described, "schedules": _schedules(), "files": _own_files(payload["modules"].values())}


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _import_entry(entry: str | None) -> None:
    """A user's entry may register things. Without a guard, importing it would start the training."""
    with contextlib.suppress(Exception, SystemExit):  # the run itself reports an entry that cannot start
        spec = importlib.util.find_spec(entry) if entry else None
        if spec and spec.origin and _MAIN_GUARD.search(Path(spec.origin).read_text("utf-8")):
            importlib.import_module(spec.name)


def keys(section: Any, prefix: str, without: Collection[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        hints = typing.get_type_hints(type(section))
    except Exception:
        hints = {}
    for field in dataclasses.fields(section):
        value = getattr(section, field.name, None)
        if prefix + field.name in without:
            continue
        if dataclasses.is_dataclass(value):
            yield from keys(value, f"{prefix}{field.name}.", without)
        else:
            kind = _type(hints.get(field.name, field.type))
            yield prefix + field.name, {"type": kind, "default": _plain(value)}


def _type(hint: Any) -> list[Any]:
    """[kind, *arguments]. What is not understood is "any", so that nothing is refused for it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in (bool, int, float, str):
        return [hint.__name__]
    if hint is type(None):
        return ["none"]
    if origin is typing.Literal and all(isinstance(value, (str, int)) for value in arguments):
        return ["choice", *arguments]
    if origin is list and arguments:
        return ["list", _type(arguments[0])]
    if origin in (typing.Union, types.UnionType):
        return ["union", *map(_type, arguments)]
    return ["any"]


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value if value is None or isinstance(value, (bool, int, float, str)) else str(value)


def _schedules() -> dict[str, bool]:
    """Each pipeline schedule's name, and whether it puts one stage on a rank."""
    from torch.distributed.pipelining import schedules

    found = {}
    for attribute in dir(schedules):
        name = attribute.removeprefix("Schedule")
        with contextlib.suppress(ValueError):
            found[name] = issubclass(schedules.get_schedule_class(name), schedules.PipelineScheduleSingle)
    return found


def _own_files(named: Any) -> list[str]:
    """The files, other than installed libraries, on which this answer depends."""
    tops = {name.partition(".")[0] for name in named}
    libraries = (str(Path(typing.__file__).parent), str(Path(__file__).parent))
    files = set()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and Path(file).is_absolute():
            installed = file.startswith(libraries) or "-packages/" in file
            if name.partition(".")[0] in tops or not installed:
                files.add(file)
    return sorted(files)
