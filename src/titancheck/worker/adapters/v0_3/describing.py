"""What torchtitan 0.3 accepts, for preflight: each key in both spellings, with the recipe's defaults."""

from typing import Any

from torchtitan.hf_datasets.text_datasets import DATASETS

from ... import schema
from .. import recipes
from ..dotted import MODE, MODEL, OPTIMIZER, RECIPE, SETTLED, UNUSED
from . import flavours, keys, loading


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    datasets = {name: dataset.path for name, dataset in DATASETS.items()}
    return recipes.describe(payload, lambda recipe: _keys(loading.start(recipe)), _flavours, datasets)


def _keys(config: Any) -> dict[str, Any]:
    own = dict(schema.keys(config, "", without=["model_spec", "activation_checkpoint"]))
    for kind in keys.RECOMPUTATION.values():
        own |= dict(schema.keys(kind(), "activation_checkpoint."))
    values = keys.read(config)
    added: dict[str, list[Any]] = {
        **{key: ["str"] for key in (*RECIPE, *UNUSED, *MODEL)},
        **{key: ["float"] for key in OPTIMIZER if key in values},
        **{key: ["choice", "Adam", "AdamW"] for key in OPTIMIZER[:1] if key in values},
        **{key: ["choice", value] for key, value in SETTLED.items()},
        MODE: ["choice", *keys.RECOMPUTATION, "none"],
    }
    return {
        **own,
        **{keys.classic(key): about for key, about in own.items()},
        **{key: {"type": kind, "default": (values | SETTLED).get(key)} for key, kind in added.items()},
    }


def _flavours(name: str) -> dict[str, Any]:
    built = {flavour: flavours.model_spec(name, flavour).model for flavour in flavours.registry(name)}
    return {
        flavour: recipes.sizes(model, next((layer.moe for layer in model.layers if layer.moe), None))
        for flavour, model in built.items()
    }
