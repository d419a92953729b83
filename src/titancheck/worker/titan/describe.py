"""What a stack accepts, and what its model is like, for preflight."""

import contextlib
import pkgutil
from dataclasses import replace
from typing import Any

from ..protocol import Key, ModelFacts, Schema
from . import models
from .config import assets, derived, recipes
from .config.resolving import has_recipes
from .config.settings import Settings
from .find import find, optional
from .tree import plain, sections

_USUAL_MODELS = ("llama3", "llama4", "qwen3", "gpt_oss", "deepseek_v3", "deepseek_v32", "deepseek_v4")
_TEXT_LOADERS = ("build_text_dataloader", "mtp_build_text_dataloader")


def schema_of(settings: Settings) -> Schema:
    """`settings` holds the trainer's defaults, or the recipe's."""
    keys = {key: Key(slot.type(), plain(slot.read())) for key, slot in settings.slots.items()}
    keys |= {slot.flag: keys[key] for key, slot in settings.slots.items() if slot.flag}
    if has_recipes():
        keys |= {
            key: Key(["str"], settings.names.get(key))
            for key in (*recipes.RECIPE, *recipes.MODEL, *recipes.UNUSED)
        }
        keys.pop("model.converters", None)  # only a recipe can make them
    converters = optional("torchtitan.protocols.model_converter:_registry_model_converter_cls", default={})
    return Schema(
        keys,
        {name: _flavours(name) for name in _model_names()},
        {
            name: tuple(sorted(getattr(one, "_supported_models", None) or "*"))
            for name, one in converters.items()
        },
        {name: derived.default_path(dataset) for name, dataset in derived.datasets().items()},
        _schedules(),
        has_recipe="config" in settings.names,
    )


def model_facts(settings: Settings) -> ModelFacts:
    found = _of_the_model(settings)
    return replace(found, tokens=assets.vocabulary(settings)) if found.reads_tokenizer else found


def _of_the_model(settings: Settings) -> ModelFacts:
    config = settings.config
    if not has_recipes():
        spec = models.train_spec(config.model.name)
        return ModelFacts(
            _sizes(spec.model_args.get(config.model.flavor)),
            flavours=tuple(spec.model_args),
            pipeline=_name(spec.pipelining_fn),
            validator=_name(spec.build_validator_fn),
            reads_tokenizer=_name(spec.build_tokenizer_fn) == "build_hf_tokenizer",
            reads_text=_name(spec.build_dataloader_fn) in _TEXT_LOADERS,
        )
    spec = getattr(config, "model_spec", None)
    owners = {name: _name(optional(f"{name}._owner", on=config)) for name in ("tokenizer", "dataloader")}
    return ModelFacts(
        _sizes(find("the model's config", "model_spec.model", "model", on=config)),
        pipeline=_name(spec.pipelining_fn) if spec else "pipeline_llm",
        reads_tokenizer=owners["tokenizer"] == "HuggingFaceTokenizer",
        reads_text=owners["dataloader"] == "HuggingFaceTextDataLoader"
        or settings.get("training.dataset") in derived.datasets(),
    )


def _model_names() -> list[str]:
    lists = (
        *("torchtitan.models:_supported_models", "torchtitan.experiments:_supported_experiments"),
        "torchtitan.protocols.train_spec:_extra_train_specs",
    )
    named = {name for place in lists for name in optional(place, default=())}
    if has_recipes():
        folders = find("its models", "torchtitan.models:__path__")
        named |= {module.name for module in pkgutil.iter_modules(folders) if module.ispkg}
    return sorted(named)


def _flavours(model: str) -> tuple[str, ...] | None:
    """Other models are slow to import, and one that fails to matters only once it is asked for."""
    if model in (*_USUAL_MODELS, *optional("torchtitan.protocols.train_spec:_extra_train_specs", default=())):
        with contextlib.suppress(Exception):
            models.add_tiny(model)
            return tuple(models.flavours(model))
    return None


def _name(function: Any) -> str:
    return getattr(function, "__name__", "unnamed") if function else ""


def _sizes(model: Any) -> dict[str, int | str]:
    attention = optional("layers.0.attention", "layer.attention", on=model, default=model)
    layers = optional("n_layers", on=model) or len(getattr(model, "layers", ()))
    sizes = {name: getattr(attention, name, None) for name in ("n_heads", "n_kv_heads", "attn_type")}
    sizes["vocab_size"] = getattr(model, "vocab_size", None)
    sizes["longest_stride"] = max(getattr(model, "compress_ratios", None) or [0])
    dense = optional("n_dense_layers", "layer.n_dense_layers", on=model, default=0) >= (layers or 1)
    if optional("moe_enabled", "layer.moe_enabled", on=model, default=True) and not dense:
        sizes["num_experts"] = next(
            (one.num_experts for one in sections(model) if hasattr(one, "num_experts")), None
        )
    return {name: size for name, size in {**sizes, "n_layers": layers}.items() if size}


def _schedules() -> dict[str, bool]:
    from torch.distributed.pipelining import schedules

    found = {}
    for attribute in dir(schedules):
        name = attribute.removeprefix("Schedule")
        with contextlib.suppress(ValueError):
            found[name] = issubclass(schedules.get_schedule_class(name), schedules.PipelineScheduleSingle)
    return found
