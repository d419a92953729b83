"""What a torchtitan 0.2 stack accepts, for preflight: its keys, models, converters and datasets."""

import contextlib
import importlib
from typing import Any

from .. import schema

SLOW_MODELS = {"flux"}  # described only on request, as the experiments are
_RECIPE = ("module", "config")  # later versions', and so unknown keys here


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    from torchtitan.config import ConfigManager, JobConfig

    config_class = JobConfig
    for key, name in payload["modules"].items():
        if key in _RECIPE:
            continue
        try:
            module = importlib.import_module(name)
            if key == "job.custom_config_module":
                config_class = ConfigManager._merge_configs(JobConfig, module.JobConfig)
        except Exception as error:
            return {"error": [key, schema.summary(error)]}

    from torchtitan.experiments import _supported_experiments
    from torchtitan.hf_datasets.text_datasets import DATASETS
    from torchtitan.models import _supported_models
    from torchtitan.protocols.model_converter import _registry_model_converter_cls
    from torchtitan.protocols.train_spec import _extra_train_specs

    models: dict[str, Any] = dict.fromkeys([*_supported_models, *_supported_experiments, *_extra_train_specs])
    for name in {*_supported_models, *_extra_train_specs} - SLOW_MODELS:
        with contextlib.suppress(Exception):  # it matters, and is reported, once that model is asked for
            models[name] = _model(name)
    if payload["model"]:
        try:
            models[payload["model"]] = _model(payload["model"])
        except Exception as error:
            return {"error": ["model.name", schema.summary(error)]}
    return {
        "keys": dict(schema.keys(config_class(), "")),
        "models": models,
        "converters": {
            name: sorted(getattr(converter, "_supported_models", None) or "*")
            for name, converter in _registry_model_converter_cls.items()
        },
        "datasets": {name: dataset.path for name, dataset in DATASETS.items()},
    }


def _model(name: str) -> dict[str, Any]:
    from torchtitan.protocols import train_spec

    spec = train_spec.get_train_spec(name)
    loader = _name(spec.build_dataloader_fn)
    return {
        "flavors": {flavor: _sizes(args) for flavor, args in spec.model_args.items()},
        "pipeline": _name(spec.pipelining_fn),
        "validator": _name(spec.build_validator_fn),
        "reads_tokenizer": _name(spec.build_tokenizer_fn) == "build_hf_tokenizer",
        "reads_text": loader in ("build_text_dataloader", "mtp_build_text_dataloader"),
    }


def _name(function: Any) -> str:
    return getattr(function, "__name__", "unnamed") if function else ""


def _sizes(args: Any) -> dict[str, Any]:
    sizes = {name: getattr(args, name, None) for name in ("n_layers", "n_heads", "n_kv_heads", "attn_type")}
    dense = getattr(args, "n_dense_layers", 0) >= (sizes["n_layers"] or 1)
    if getattr(args, "moe_enabled", True) and not dense:
        sizes["num_experts"] = getattr(getattr(args, "moe_args", None), "num_experts", None)
    return {name: value for name, value in sizes.items() if isinstance(value, (int, str))}
