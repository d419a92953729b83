"""Settings by dotted key, for the versions of torchtitan whose own config is a Python recipe."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

RECIPE = ("module", "config")
MODEL = ("model.name", "model.flavor")
UNUSED = ("job.config_file", "job.description")
MODE = "activation_checkpoint.mode"
# These versions keep them in each parameter group.
OPTIMIZER = tuple(f"optimizer.{name}" for name in ("name", "lr", "beta1", "beta2", "eps", "weight_decay"))
# Choices of 0.2 that they have made for good.
SETTLED = {
    "parallelism.expert_tensor_parallel_degree": 1,
    "parallelism.context_parallel_rotate_method": "allgather",
    "activation_checkpoint.selective_ac_option": "op",
}
Flags = dict[str, list[str]]
_FLAG = re.compile(r"--([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)
_ASSETS = ("model.hf_assets_path", "training.dataset_path", "validation.dataset_path")
_GENERATED = "generated-by-titancheck"  # a file beside the assets that plan/assets.py makes


def read_flags(argv: list[str]) -> Flags:
    flags: Flags = {}
    words: list[str] = []
    for word in argv:
        if flag := _FLAG.fullmatch(word):
            words = flags[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
        else:
            words.append(word)
    return flags


def base_config(flags: Flags) -> dict[str, Any]:
    file = flags.get("job.config_file")
    return dict(_flat(tomllib.loads(Path(file[0]).read_text("utf-8")), "")) if file else {}


def named(keys: tuple[str, ...], flags: Flags, base: dict[str, Any]) -> dict[str, str]:
    return {key: flags[key][0] if key in flags else base[key] for key in keys if key in flags or key in base}


def take_generated(flags: Flags) -> dict[str, str]:
    """Removes the flags that name titancheck's own tokenizer and data, and returns their paths."""
    return {
        key: flags.pop(key)[0]
        for key in _ASSETS
        if key in flags and (Path(flags[key][0]).parent / _GENERATED).is_file()
    }


def stand_ins(generated: dict[str, str], now: dict[str, Any]) -> dict[str, str]:
    """Generated assets stand in for torchtitan's test assets, and never for any that the user named."""

    def stock(key: str) -> bool:
        if key == "model.hf_assets_path":
            return Path(now[key]) == Path("tests/assets/tokenizer")
        return not now.get(key) and now.get(key.removesuffix("_path")) == "c4_test"

    return {key: path for key, path in generated.items() if stock(key)}


def positive(flag: str) -> str:
    """The key that --section.no_name sets."""
    return re.sub(r"\.no_(?=\w+$)", ".", flag)


def replaced(before: dict[str, Any], base: dict[str, Any], flagged: Collection[str]) -> list[str]:
    """A note on the values of a recipe that the base config changes."""
    changes = ", ".join(
        f"{key} {before[key]} to {value}"
        for key, value in base.items()
        if before.get(key, value) != value and key not in flagged
    )
    return [f"the base config changed the recipe's {changes}"] if changes else []


def renamed(key: str, names: dict[str, str]) -> str:
    """`names` maps keys or sections; the first that fits counts."""
    found = next((name for name in names if f"{key}.".startswith(f"{name}.")), None)
    return names[found] + key.removeprefix(found) if found else key


def leaves(node: Any, prefix: str = "", without: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(node):
        key, value = prefix + field.name, getattr(node, field.name)
        if key in without:
            continue
        if dataclasses.is_dataclass(value):
            yield from leaves(value, f"{key}.", without)
        else:
            yield key, _plain(value)


def _plain(value: Any) -> Any:
    """Fit for JSON, and the same in every process: settings are part of a cache key."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dict(leaves(value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return getattr(value, "__qualname__", None) or str(value)


def _flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
