"""Preflight's description of a version of torchtitan that has recipes."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torchtitan.models

from .. import schema
from .dotted import RECIPE

_TEXT_MODELS = ("llama3", "qwen3", "deepseek_v3", "gpt_oss")  # the others need a recipe for their data
_TEXT = {
    "pipeline": "pipeline_llm",
    "validator": "build_validator",
    "reads_tokenizer": True,
    "reads_text": True,
}


def describe(
    payload: dict[str, Any],
    keys: Callable[[dict[str, str]], dict[str, Any]],
    flavours: Callable[[str], dict[str, Any]],
    datasets: dict[str, str],
) -> dict[str, Any]:
    """`keys` loads a recipe and lists its settings; `flavours` gives the sizes of each of a model's."""
    recipe = {key: name for key, name in payload["modules"].items() if key in RECIPE}
    try:
        known = keys(recipe)
    except Exception as error:
        blamed = "module" if isinstance(error, ImportError) or "config" not in recipe else "config"
        return {"error": [blamed, schema.summary(error)]}
    models: dict[str, Any] = dict.fromkeys(_TEXT_MODELS)
    if recipe:  # it brings its model, whatever the base config names: of that one, nothing is claimed
        names = [module.name for module in pkgutil.iter_modules(torchtitan.models.__path__)]
        models = {name: {} for name in (*names, known["model.name"]["default"])}
    for name in () if recipe else _TEXT_MODELS:
        try:
            models[name] = {"flavors": flavours(name), **_TEXT}
        except Exception as error:
            if name == payload["model"]:
                return {"error": ["model.name", schema.summary(error)]}
    return {"keys": known, "models": models, "converters": {}, "datasets": datasets}


def sizes(model: Any, experts: Any) -> dict[str, int]:
    attention = model.layers[0].attention
    found = {
        "n_layers": len(model.layers),
        "n_heads": attention.n_heads,
        "n_kv_heads": getattr(attention, "n_kv_heads", None),
        "num_experts": experts and experts.num_experts,
    }
    return {name: size for name, size in found.items() if size}
