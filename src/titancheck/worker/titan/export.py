"""The trainer's model rebuilt in one piece, and its transformers config, for the export check."""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from .config import batch
from .find import find, optional
from .trainer import View
from .tree import sections

# With these values of its fields, a model needs no mask to be made and no kernel to be compiled.
_PLAIN = {
    **dict.fromkeys(("attn_type", "attn_backend"), "sdpa"),
    **dict.fromkeys(("attn_mask_type", "mask_type"), "causal"),
    **dict.fromkeys(("param_init", "sharding_config")),  # they hold closures, and weights are loaded anyway
}


@dataclass(frozen=True)
class Blueprint:
    """Fit for pickling."""

    name: str
    config: Any
    model_class: type | None  # None where the config builds it
    adapter_class: type
    takes_one_run: bool  # of tokens, and no rows


def knows(view: View, name: str) -> bool:
    routed = any(getattr(one, "top_k", None) for one in sections(view.model_config))
    dense = not optional("moe_enabled", "layer.moe_enabled", on=view.model_config, default=routed)
    return name in ("llama3", "qwen3") and dense and _adapter_class(view) is not None


def blueprint(view: View, name: str) -> Blueprint:
    config = copy.deepcopy(view.model_config)
    for section in sections(config):
        for field, value in _PLAIN.items():
            if hasattr(section, field):
                setattr(section, field, value)
    model_class = optional("train_spec.model_cls", on=view.trainer)
    return Blueprint(name, config, model_class, _adapter_class(view), batch.counts_tokens(view.config))


def _adapter_class(view: View) -> Any:
    places = (
        "train_spec.state_dict_adapter",
        "config.model_spec.state_dict_adapter",
        "engine.state_dict_adapter",
    )
    adapter = optional(*places, on=view.trainer)
    return adapter if adapter is None or isinstance(adapter, type) else type(adapter)


def rebuild(plan: Blueprint, length: int) -> torch.nn.Module:
    """The whole model on the CPU, for rows of `length` tokens. No other size of the model may equal that."""
    model = plan.model_class(plan.config) if plan.model_class else plan.config.build()
    for module in list(model.modules()):
        if hasattr(module, "inner_attention"):
            module.inner_attention.forward = lambda *qkv, **how: _causal(qkv[:3], length, how)
    if plan.takes_one_run:
        one_row = model.forward
        model.forward = lambda rows: torch.stack(
            [one_row(row, positions=torch.arange(length)) for row in rows]
        )
    return model


def _causal(qkv: tuple[torch.Tensor, ...], length: int, how: dict[str, Any]) -> torch.Tensor:
    axis = qkv[0].shape.index(length)  # trainers differ in whether heads or tokens come first
    moved = (tensor.transpose(axis, -2) for tensor in qkv)
    options = {name: how[name] for name in ("scale", "enable_gqa") if name in how}
    return torch.nn.functional.scaled_dot_product_attention(*moved, is_causal=True, **options).transpose(
        axis, -2
    )


def transformers_config(plan: Blueprint, model: Any) -> Any:
    """The trainer's export holds weights alone."""
    import transformers

    config = plan.config
    attention = optional("layers.0.attention", "layer.attention", on=config, default=config)
    rope = optional("rope", on=attention) or optional("rope", "rope_scaling_args", on=config)
    shared = {
        "vocab_size": config.vocab_size,
        "hidden_size": config.dim,
        "intermediate_size": model.layers["0"].feed_forward.w2.in_features,
        "num_hidden_layers": len(model.layers),
        "num_attention_heads": attention.n_heads,
        "num_key_value_heads": attention.n_kv_heads or attention.n_heads,
        "rms_norm_eps": find("the norms' epsilon", "norm_eps", "norm.eps", on=config),
        "max_position_embeddings": 131072,
        "tie_word_embeddings": getattr(config, "enable_weight_tying", False),
    }
    angles = {"rope_type": "default", "rope_theta": float(getattr(rope, "theta", None) or config.rope_theta)}
    if plan.name == "qwen3":
        return transformers.Qwen3Config(**shared, head_dim=attention.head_dim, rope_parameters=angles)
    same = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
    angles |= {
        "rope_type": "llama3",
        "factor": rope.scaling_factor,
        **{name: getattr(rope, name) for name in same},
    }
    return transformers.LlamaConfig(**shared, rope_parameters=angles)
