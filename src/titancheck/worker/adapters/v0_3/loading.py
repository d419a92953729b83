"""From a base config and flags, in either spelling, to the config and flags that torchtitan 0.3 parses."""

from dataclasses import dataclass
from typing import Any

from torchtitan.components.loss import ChunkedLossWrapper
from torchtitan.components.optimizer import default_adamw
from torchtitan.config import ConfigManager
from torchtitan.hf_datasets.text_datasets import HuggingFaceTextDataLoader
from torchtitan.trainer import Trainer

from .. import dotted
from ..dotted import MODE, MODEL, OPTIMIZER, RECIPE, SETTLED, UNUSED
from . import keys

_load_recipe = ConfigManager._load_config


@dataclass(frozen=True)
class Loaded:
    config: Any
    flags: list[str]  # left for the trainer's own parser
    recipe: dict[str, str]  # --module and --config, if given
    notes: list[str]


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
    flags = dotted.read_flags(argv)
    base = dotted.base_config(flags)
    recipe = dotted.named(RECIPE, flags, base)
    config = start(recipe)
    before = keys.read(config)
    # A recipe brings its model, which only a flag replaces.
    if named := dotted.named(MODEL, flags, {} if recipe else base):
        keys.write_model(config, *(named.get(key, before[key]) for key in MODEL))
    generated = dotted.take_generated(flags)
    handled = (*RECIPE, *UNUSED, *MODEL)
    values = {keys.classic(key): value for key, value in base.items() if key not in handled}
    flagged = {keys.classic(dotted.positive(key)) for key in flags}
    notes = dotted.replaced(before, values, flagged) if recipe else []
    rest = []
    for key, words in flags.items():
        if key in (*OPTIMIZER, *SETTLED) or key.startswith("activation_checkpoint."):
            values |= _typed(keys.classic(key), words)
        elif key not in handled:
            rest += native_flag(key, words)
    # The mode comes first: it decides which other options of its section there are.
    for key in sorted(values, key=lambda key: key != MODE):
        if not keys.write(config, key, values[key]):
            raise ValueError(f"this config of torchtitan 0.3 has no setting {key} = {values[key]!r}")
    now = keys.read(config) | {keys.classic(key): words[0] for key, words in flags.items() if words}
    for key, path in dotted.stand_ins(generated, now).items():
        keys.write(config, key, path)
    return Loaded(config, rest, recipe, notes)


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
