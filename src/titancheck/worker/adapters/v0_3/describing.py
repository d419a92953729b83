"""What torchtitan 0.3 accepts, for preflight: each key in both spellings, with the recipe's defaults."""

from typing import Any

from torchtitan.hf_datasets.text_datasets import DATASETS
from torchtitan.models import _supported_models

from ... import schema
from . import flavours, keys, loading

_TEXT_MODELS = ("llama3", "qwen3", "deepseek_v3", "gpt_oss")  # the others need a recipe for their data


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    recipe = {key: name for key, name in payload["modules"].items() if key in loading.RECIPE}
    try:
        config = loading.start(recipe)
    except Exception as error:
        blamed = "module" if isinstance(error, ImportError) or "config" not in recipe else "config"
        return {"error": [blamed, schema.summary(error)]}
    # A recipe brings its model, whatever the base config names: of that one, nothing is claimed.
    models: dict[str, Any] = (
        {name: {} for name in _supported_models} if recipe else dict.fromkeys(_TEXT_MODELS)
    )
    for name in () if recipe else _TEXT_MODELS:
        try:
            models[name] = _model(name)
        except Exception as error:
            if name == payload["model"]:
                return {"error": ["model.name", schema.summary(error)]}
    return {
        "keys": _keys(config),
        "models": models,
        "converters": {},
        "datasets": {name: dataset.path for name, dataset in DATASETS.items()},
    }


def _keys(config: Any) -> dict[str, Any]:
    found = dict(schema.keys(config, ""))
    own = {key: about for key, about in found.items() if not key.startswith(("model_spec", "activation_"))}
    for kind in keys.RECOMPUTATION.values():
        own |= dict(schema.keys(kind(), "activation_checkpoint."))
    values = keys.read(config)
    added: dict[str, list[Any]] = {
        **{key: ["str"] for key in (*loading.RECIPE, *loading.UNUSED, *keys.MODEL)},
        **{key: ["float"] for key in keys.OPTIMIZER if key in values},
        **{key: ["choice", "Adam", "AdamW"] for key in keys.OPTIMIZER[:1] if key in values},
        **{key: ["choice", value] for key, value in keys.SETTLED.items()},
        keys.MODE: ["choice", *keys.RECOMPUTATION, "none"],
    }
    return {
        **own,
        **{keys.classic(key): about for key, about in own.items()},
        **{key: {"type": kind, "default": (values | keys.SETTLED).get(key)} for key, kind in added.items()},
    }


def _model(name: str) -> dict[str, Any]:
    specs = {flavour: flavours.model_spec(name, flavour) for flavour in flavours.registry(name)}
    return {
        "flavors": {flavour: _sizes(spec.model) for flavour, spec in specs.items()},
        "pipeline": getattr(specs["debugmodel"].pipelining_fn, "__name__", ""),
        "validator": "build_validator",
        "reads_tokenizer": True,
        "reads_text": True,
    }


def _sizes(model: Any) -> dict[str, int]:
    attention = model.first_attention
    sizes = {
        "n_layers": len(model.layers),
        "n_heads": attention.n_heads,
        "n_kv_heads": getattr(attention, "n_kv_heads", None),
        "num_experts": next((layer.moe.num_experts for layer in model.layers if layer.moe), None),
    }
    return {name: size for name, size in sizes.items() if size}
