"""From a base config and flags, in either spelling, to the config and flags that torchtitan 0.3 parses."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchtitan.components.loss import ChunkedLossWrapper
from torchtitan.components.optimizer import default_adamw
from torchtitan.config import ConfigManager
from torchtitan.hf_datasets.text_datasets import HuggingFaceTextDataLoader
from torchtitan.trainer import Trainer

from . import keys

RECIPE = ("module", "config")
UNUSED = ("job.config_file", "job.description")
_load_recipe = ConfigManager._load_config
_FLAG = re.compile(r"--([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)
_ASSETS = ("model.hf_assets_path", "training.dataset_path", "validation.dataset_path")
_GENERATED = "generated-by-titancheck"  # a file beside the assets that plan/assets.py makes


@dataclass(frozen=True)
class Loaded:
    config: Any
    flags: list[str]  # left for the trainer's own parser
    recipe: dict[str, str]  # --module and --config, if given
    replaced: dict[str, tuple[Any, Any]]  # the recipe's value and the base config's


def start(recipe: dict[str, str]) -> Any:
    """The recipe's config; without one, what an empty TOML file meant to torchtitan 0.2."""
    if recipe:
        return _load_recipe(ConfigManager(), [f"--{key}={name}" for key, name in recipe.items()])[0]
    config = Trainer.Config(
        loss=ChunkedLossWrapper.Config(),  # as in every stock recipe
        optimizer=default_adamw(),
        dataloader=HuggingFaceTextDataLoader.Config(),
    )
    config.training.disable_cuda_graphs = True  # 0.2 had none, and they rule out pipelines
    keys.write_model(config, "llama3", "debugmodel")
    return config


def load(argv: list[str]) -> Loaded:
    flags = read_flags(argv)
    file = flags.get("job.config_file")
    base = dict(_flat(tomllib.loads(Path(file[0]).read_text("utf-8")), "")) if file else {}
    recipe = {key: flags[key][0] if key in flags else base[key] for key in RECIPE if key in flags | base}
    config = start(recipe)
    before = keys.read(config)
    # A recipe brings its model, which only a flag replaces.
    named = {key: base[key] for key in keys.MODEL if key in base and not recipe}
    named |= {key: flags[key][0] for key in keys.MODEL if key in flags}
    if named:
        keys.write_model(config, *(named.get(key, before[key]) for key in keys.MODEL))
    spare = {
        key: flags.pop(key)[0]
        for key in _ASSETS
        if key in flags and (Path(flags[key][0]).parent / _GENERATED).is_file()
    }
    handled = (*RECIPE, *UNUSED, *keys.MODEL)
    values = {keys.classic(key): value for key, value in base.items() if key not in handled}
    flagged = {keys.classic(re.sub(r"\.no_(?=\w+$)", ".", key)) for key in flags}
    replaced = {
        key: (before[key], value)
        for key, value in values.items()
        if recipe and before.get(key, value) != value and key not in flagged
    }
    rest = []
    for key, words in flags.items():
        if key in (*keys.OPTIMIZER, *keys.SETTLED) or key.startswith("activation_checkpoint."):
            values |= _typed(keys.classic(key), words)
        elif key not in handled:
            rest += native_flag(key, words)
    # The mode comes first: it decides which other options of its section there are.
    for key in sorted(values, key=lambda key: key != keys.MODE):
        if not keys.write(config, key, values[key]):
            raise ValueError(f"this config of torchtitan 0.3 has no setting {key} = {values[key]!r}")
    _supply(config, spare, flags)
    return Loaded(config, rest, recipe, replaced)


def _supply(config: Any, spare: dict[str, str], flags: dict[str, list[str]]) -> None:
    """Generated assets stand in for torchtitan's test assets, and never for any that the user named."""
    now = keys.read(config) | {keys.classic(key): words[0] for key, words in flags.items() if words}
    for key, path in spare.items():
        if key == "model.hf_assets_path":
            stock = Path(now[key]) == Path("tests/assets/tokenizer")
        else:
            stock = not now.get(key) and now.get(key.removesuffix("_path")) == "c4_test"
        if stock:
            keys.write(config, key, path)


def read_flags(argv: list[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    words: list[str] = []
    for word in argv:
        if flag := _FLAG.fullmatch(word):
            words = flags[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
        else:
            words.append(word)
    return flags


def native_flag(key: str, words: list[str]) -> list[str]:
    section, dot, name = key.rpartition(".")
    negation = "no_" if name.startswith("no_") and not words else ""
    section, dot, name = keys.native(section + dot + name.removeprefix(negation)).rpartition(".")
    flag = f"--{section}{dot}{negation}{name}"
    return [f"{flag}={words[0]}"] if len(words) == 1 else [flag, *words]


def _typed(key: str, words: list[str]) -> dict[str, Any]:
    """The value of a flag that the trainer's parser does not have."""
    if not words:
        return {key.replace(".no_", "."): ".no_" not in key}
    if key.endswith("_fqns"):
        return {key: words[0].split(",")}
    try:
        return {key: float(words[0])}
    except ValueError:
        return {key: words[0]}


def _flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
