"""For a trainer whose config is a Python recipe: lays the base config and the flags over one."""

import copy
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import models, rebuilding
from ..find import find, optional
from ..tree import children
from . import flags as flagging
from .settings import Settings

Parse = Callable[[list[str]], Any]
RECIPE = ("module", "config")
MODEL = ("model.name", "model.flavor")
UNUSED = ("job.config_file", "job.description")
# What has no usable default, and is taken from the stock debug recipe when the user names none.
_BORROWED = ("model_spec", "model", "loss", "optim", "dataloader", "validator")
_STOCK = ("torchtitan.models.llama3.config_registry", "torchtitan_recipes.tests.models.llama3")
_HANDOVER = "titancheck_recipe"


class Recipe:
    """Make it, change `settings`, then call `finish`."""

    def __init__(self, parse: Parse, names: dict[str, str]) -> None:
        self._parse, self._names = parse, names
        self._renamed = not names  # whether the model is to be built from its name
        models.offer_tiny_flavours()  # a recipe may ask for one too
        self.settings = settings = Settings(self._call() if names else _blank())
        self._layout, self._length = copy.copy(settings.config.parallelism), settings.get("training.seq_len")
        if spec := getattr(settings.config, "model_spec", None):
            model = spec.name, spec.flavor
        elif names:
            model = models.name_of(settings.config.model), rebuilding.model_of_recipe(self._call, {}, None)[1]
        else:
            model = "llama3", "debugmodel"
        settings.names = {**dict(zip(MODEL, model, strict=True)), **names}
        if not names:  # a TOML file meant no CUDA graphs, and compiled nothing unasked
            wanted = {"training.disable_cuda_graphs": True, "compile.enable": False}
            settings.update({key: value for key, value in wanted.items() if key in settings})

    def lay_over(self, base: dict[str, Any], flags: flagging.Flags, takes_flags: bool) -> list[str]:
        """Returns a note on the recipe's values that the base config changed."""
        settings, special = self.settings, (*RECIPE, *MODEL, *UNUSED)
        # A recipe brings its model, which only a flag replaces.
        model = named(MODEL, flags, {} if self._names else base)
        settings.names |= model
        self._renamed |= bool(model)
        flags = {key: words for key, words in flags.items() if key not in special}
        flagged = {flagging.key_of(settings, flag) for flag in flags}
        values = {key: value for key, value in base.items() if key not in special}
        values = {key: value for key, value in values.items() if settings.name(key) not in flagged}
        changes = [
            f"{key} {settings[key]} to {value}"
            for key, value in values.items()
            if settings.get(key, value) != value
        ]
        theirs = {flag: words for flag, words in flags.items() if takes_flags and self._is_theirs(flag)}
        ours = flagging.typed(settings, {flag: words for flag, words in flags.items() if flag not in theirs})
        settings.update(values | ours)
        if theirs:
            argv = [word for item in theirs.items() for word in flagging.for_the_trainer(settings, *item)]
            settings.replace_config(self._parse([*_hand_over(settings.config), *argv]))
            # These need the layout.
            settings.update({key: value for key, value in ours.items() if "num_" in key})
        return (
            [f"the base config changed the recipe's {', '.join(changes)}"] if changes and self._names else []
        )

    def model(self) -> Any:
        """The model's config, for the settings as they now stand."""
        settings, config = self.settings, self.settings.config
        layout, length = config.parallelism, settings["training.seq_len"]
        name, flavour = (settings.names[key] for key in MODEL)
        built = models.build(name, flavour, layout, length) if self._renamed else None
        if hasattr(config, "model_spec"):
            config.model_spec = built or config.model_spec
            return config.model_spec.model
        if built is None:
            changed = {
                name: value for name, value in children(layout) if value != getattr(self._layout, name)
            }
            built = rebuilding.model_of_recipe(
                self._call, changed, None if length == self._length else length
            )[0]
        if layout.context_parallel_degree > 1 and (
            self._renamed or self._layout.context_parallel_degree == 1
        ):
            rebuilding.split_context(built)
        return built

    def finish(self, model: Any) -> None:
        settings = self.settings
        if self._renamed or models.is_ours(*(settings.names[key] for key in MODEL)):
            settings.update(
                {key: model.vocab_size for key in settings.slots if key.endswith("global_vocab_size")}
            )
        if spec := getattr(settings.config, "model_spec", None):
            settings.config.model_spec = dataclasses.replace(spec, model=model)
        settings.finish(None if spec else model)

    def _is_theirs(self, flag: str) -> bool:
        slot = self.settings.slots.get(flagging.key_of(self.settings, flag))
        return slot is None or slot.flag is not None

    def _call(self) -> Any:
        return self._parse([f"--{key}={name}" for key, name in self._names.items()])


def named(keys: tuple[str, ...], flags: flagging.Flags, base: dict[str, Any]) -> dict[str, str]:
    return {key: flags[key][0] if key in flags else base[key] for key in keys if key in flags or key in base}


def read_base(flags: flagging.Flags) -> dict[str, Any]:
    import tomllib

    file = flags.get("job.config_file")
    return dict(_flat(tomllib.loads(Path(file[0]).read_text("utf-8")), "")) if file else {}


def _blank() -> Any:
    """What an empty TOML file meant: the trainer's defaults."""
    stock = find("the stock debug recipe", *(f"{module}:llama3_debugmodel" for module in _STOCK))()
    ported = "torchtitan_npu" in sys.modules and optional("torchtitan_npu.config.configs:TrainerConfig")
    borrowed = {name: value for name, value in children(stock) if name in _BORROWED}
    if getattr(getattr(stock, "optimizer", None), "param_groups", None):
        borrowed["optimizer"] = stock.optimizer
    if hasattr(borrowed.get("optim"), "lr_scheduler"):
        borrowed["optim"].lr_scheduler = type(stock.optim.lr_scheduler)()
    return (ported or type(stock))(**borrowed)


def _hand_over(config: Any) -> list[str]:
    """Flags with which the trainer's parser starts from this config. Some take only their own modules."""
    find("the stock recipes", f"{_STOCK[0]}:__dict__")[_HANDOVER] = functools.partial(copy.copy, config)
    return ["--module=llama3", f"--config={_HANDOVER}"]


def _flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
