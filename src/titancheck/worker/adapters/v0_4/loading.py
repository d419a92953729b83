"""From a base config, flags and a check's changes to the config that torchtitan 0.4 trains with."""

import copy
import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from torchtitan.components.data import GrainDataLoader
from torchtitan.components.loss import ChunkedLossWrapper, CrossEntropyLoss
from torchtitan.components.optim import AdamW, Optim, OptimizersContainer
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.trainer import Trainer

from .. import dotted
from ..dotted import MODEL, RECIPE, UNUSED
from ..tiny import TINY
from . import data, models
from .draft import Draft, classic
from .keys import describe_keys


@dataclass(frozen=True)
class Loaded:
    config: Any
    names: dict[str, str]  # of the model, and of the recipe if one was given
    notes: list[str]


def start(recipe: dict[str, str]) -> tuple[Draft, dict[str, str]]:
    """The recipe's config and its model's names; without one, what an empty TOML file meant to 0.2."""
    for model in TINY:  # a recipe may ask for a tiny flavour too
        models.registry(model)
    if recipe:
        draft = Draft(models.call_recipe(recipe))
        names = models.name_of(draft.config.model), models.of_recipe(recipe, {}, None)[1]
        return draft, dict(zip(MODEL, names, strict=True))
    config = Trainer.Config(
        model=models.by_name("llama3", "debugmodel", ParallelismConfig(), 2048),
        loss=ChunkedLossWrapper.Config(loss_fn=CrossEntropyLoss.Config()),  # as in every stock recipe
        optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*")])),
        dataloader=GrainDataLoader.Config(dataset=data.named("c4_test"), shuffle=False),
    )
    draft = Draft(config)
    # 0.2 had no CUDA graphs, and compiled nothing unasked. A model's own auxiliary loss stays.
    draft.write(
        {"training.disable_cuda_graphs": True, "compile.enable": False, "model.load_balance_loss": True}
    )
    return draft, dict(zip(MODEL, ("llama3", "debugmodel"), strict=True))


def load(argv: list[str], spec: dict[str, Any]) -> Loaded:
    flags = dotted.read_flags(argv)
    base = dotted.base_config(flags)
    recipe = dotted.named(RECIPE, flags, base)
    draft, names = start(recipe)
    before, own_layout = draft.read(), copy.copy(draft.config.parallelism)
    # A recipe brings its model, which only a flag replaces.
    named = dotted.named(MODEL, flags, {} if recipe else base)
    generated = dotted.take_generated(flags)
    values = {classic(key): value for key, value in base.items() if key not in (*RECIPE, *UNUSED, *MODEL)}
    given = _typed(
        draft, {key: words for key, words in flags.items() if key not in (*RECIPE, *UNUSED, *MODEL)}
    )
    if unknown := draft.write(values | given):
        raise ValueError(
            f"this config of torchtitan 0.4 has no setting {unknown[0]} = {(values | given)[unknown[0]]!r}"
        )
    draft.write(dotted.stand_ins(generated, draft.read()))
    _change(draft, spec)

    names |= named
    layout, length = draft.config.parallelism, draft.config.training.max_context_length
    if recipe and not named:
        changed = {
            field.name: getattr(layout, field.name)
            for field in dataclasses.fields(layout)
            if getattr(layout, field.name) != getattr(own_layout, field.name)
        }
        model, _ = models.of_recipe(recipe, changed, length if length != before["training.seq_len"] else None)
    else:
        model = models.by_name(names["model.name"], names["model.flavor"], layout, length)
        for _, loss, _, _ in draft.config.traverse(CrossEntropyLoss.Config):
            loss.global_vocab_size = model.vocab_size
    if layout.context_parallel_degree > 1 and (named or own_layout.context_parallel_degree == 1):
        models.split_context(model)
    return Loaded(
        draft.finish(model), names | recipe, dotted.replaced(before, values, given) if recipe else []
    )


def _change(draft: Draft, spec: dict[str, Any]) -> None:
    for section in spec.get("reset", ()):
        draft.reset(section)
    changes = spec.get("set", {})
    if changes.get("model.converters") == []:
        draft.config.override.imports = []  # these swap modules, as converters did
    # Some keys exist in one stack only.
    draft.write(changes | _typed(draft, dotted.read_flags(spec.get("layout_argv", []))))


def _typed(draft: Draft, flags: dotted.Flags) -> dict[str, Any]:
    known, values = describe_keys(draft), {}
    for key, words in flags.items():
        if words:
            values[classic(key)] = _value(known.get(key, {}).get("type", ["any"]), words)
        else:
            switch = key if key in known else dotted.positive(key)
            values[classic(switch)] = switch == key
    return values


def _value(type_: list[Any], words: list[str]) -> Any:
    """Preflight has held the words to the type."""
    kind, *arguments = type_
    if kind == "union":
        optional = words == ["None"] and ["none"] in arguments
        return None if optional else _value(next(part for part in arguments if part != ["none"]), words)
    if kind == "list":
        return [_value(arguments[0], [item]) for word in words for item in word.split(",")]
    if kind in ("int", "float"):
        return int(words[0]) if kind == "int" else float(words[0])
    if kind == "any":
        try:
            return json.loads(words[0])
        except ValueError:
            pass
    return words[0]
