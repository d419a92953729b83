"""The trainer's model rebuilt in one piece, for the export check."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torchtitan.models.common.attention import ScaledDotProductAttention
from torchtitan.protocols.module import Module

from ... import hf_config


def knows(spec: Any) -> bool:
    return bool(spec.state_dict_adapter) and spec.name in ("llama3", "qwen3") and not _has_experts(spec.model)


def model_recipe(trainer: Any) -> Any:
    """What `rebuild` needs, fit for pickling."""
    spec = trainer.config.model_spec
    if not knows(spec):
        return None
    model = copy.deepcopy(trainer.model_config)
    for _, part, _, _ in model.traverse(Module.Config, recurse=True):
        part.param_init = part.sharding_config = None  # they hold closures, and weights are loaded anyway
    return spec.name, model, spec.state_dict_adapter


def rebuild(recipe: Any) -> tuple[torch.nn.Module, Any, Callable[[], Any]]:
    """The whole model on the CPU, its state-dict adapter, and a maker of its transformers config."""
    name, config, adapter_class = recipe
    for layer in config.layers:
        layer.attention.inner_attention = ScaledDotProductAttention.Config()  # causal, with no mask to make
    model = config.build()
    return model, adapter_class(config, None), lambda: hf_config.build(name, hf_config.as_args(config), model)


def _has_experts(model: Any) -> bool:
    return any(layer.moe for layer in model.layers)
