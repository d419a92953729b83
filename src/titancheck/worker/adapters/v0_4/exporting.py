"""The trainer's model rebuilt in one piece, for the export check."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torchtitan.models.base.module import Module
from torchtitan.models.common.attention import InnerAttention

from ... import hf_config
from .models import name_of


class _Causal(InnerAttention):
    """Attention over one document, with no mask to make and no kernel to compile."""

    @dataclass(kw_only=True, slots=True)
    class Config(InnerAttention.Config):
        pass

    def __init__(self, config: Config) -> None:
        super().__init__()

    def forward(self, *qkv: torch.Tensor, attention_metadata: None, **how: Any) -> torch.Tensor:
        heads_first = (tensor.transpose(0, 1) for tensor in qkv)
        return torch.nn.functional.scaled_dot_product_attention(
            *heads_first, is_causal=True, **how
        ).transpose(0, 1)


def knows(trainer: Any) -> bool:
    model = trainer.config.model
    return (
        bool(trainer.engine.state_dict_adapter)
        and name_of(model) in ("llama3", "qwen3")
        and not model.first_moe
    )


def model_recipe(trainer: Any) -> Any:
    """What `rebuild` needs, fit for pickling."""
    if not knows(trainer):
        return None
    model = copy.deepcopy(trainer.config.model)
    for _, part, _, _ in model.traverse(Module.Config, recurse=True):
        part.param_init = part.sharding_config = None  # they hold closures, and weights are loaded anyway
    return model, type(trainer.engine.state_dict_adapter)


def rebuild(recipe: Any) -> tuple[torch.nn.Module, Any, Callable[[], Any]]:
    """The whole model on the CPU, its state-dict adapter, and a maker of its transformers config."""
    config, adapter_class = recipe
    for layer in config.layers:
        layer.attention.inner_attention = _Causal.Config()
    model = config.build()
    one_row = model.forward
    model.forward = lambda rows: torch.stack([one_row(row, torch.arange(len(row))) for row in rows])
    args = hf_config.as_args(config)
    return model, adapter_class(config, None), lambda: hf_config.build(name_of(config), args, model)
