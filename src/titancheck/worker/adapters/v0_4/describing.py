"""What torchtitan 0.4 accepts, for preflight."""

from typing import Any

from torchtitan.components.data.text_datasets import DATASETS
from torchtitan.config.parallelism import ParallelismConfig

from .. import recipes
from . import data, loading, models
from .keys import describe_keys


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    def keys(recipe: dict[str, str]) -> dict[str, Any]:
        draft, names = loading.start(recipe)
        return describe_keys(draft) | {key: {"type": ["str"], "default": name} for key, name in names.items()}

    return recipes.describe(payload, keys, _flavours, {name: data.default_path(name) for name in DATASETS})


def _flavours(name: str) -> dict[str, dict[str, Any]]:
    built = {
        flavour: models.by_name(name, flavour, ParallelismConfig(), None) for flavour in models.registry(name)
    }
    return {flavour: recipes.sizes(model, model.first_moe) for flavour, model in built.items()}
