"""Reads a Hugging Face config.json as a torchtitan model. Imports no torch."""

from collections.abc import Mapping
from typing import Any

MODELS = {"llama": "llama3", "qwen3": "qwen3"}
SIZES = ("dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "vocab_size", "inter_dim", "multiple_of")


def shape_of(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """torchtitan's name for the model, and its fields' values. A ValueError names what it cannot express."""
    kind = config.get("model_type")
    if kind not in MODELS:
        raise ValueError(f"its model_type is {kind!r}")
    for feature in ("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config"):
        if config.get(feature):
            raise ValueError(f"it sets {feature}")
    if config.get("hidden_act", "silu") != "silu":
        raise ValueError(f"its activation is {config['hidden_act']}")
    try:
        return MODELS[kind], _fields(config, kind)
    except KeyError as missing:
        raise ValueError(f"its config lacks {missing}") from None


def _fields(config: Mapping[str, Any], kind: str) -> dict[str, Any]:
    dim, heads, inner = config["hidden_size"], config["num_attention_heads"], config["intermediate_size"]
    head_dim = config.get("head_dim") or dim // heads
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling != "default" and (kind, scaling) != ("llama", "llama3"):
        raise ValueError(f"it scales RoPE by '{scaling}'")
    if kind == "llama" and head_dim * heads != dim:
        raise ValueError("its heads do not add up to hidden_size")
    # torchtitan's Llama always scales RoPE, so a plain one needs the factor 1.
    rope_scaling = {"scaling_factor": 1.0}
    if scaling == "llama3":
        same = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        rope_scaling = {"scaling_factor": rope["factor"], **{key: rope[key] for key in same}}
    return {
        "dim": dim,
        "n_layers": config["num_hidden_layers"],
        "n_heads": heads,
        "n_kv_heads": config.get("num_key_value_heads") or heads,
        "head_dim": head_dim,
        "vocab_size": config["vocab_size"],
        "inter_dim": inner,
        "max_seq_len": config["max_position_embeddings"],
        # 0.2's Llama derives the inner size from 8/3 of dim: aim at half of ours, and let it round up.
        "multiple_of": inner,
        "ffn_dim_multiplier": inner / 2 / (8 * dim // 3),
        **dict.fromkeys(("norm_eps", "eps"), config.get("rms_norm_eps", 1e-6)),
        **dict.fromkeys(("rope_theta", "theta"), rope.get("rope_theta", config.get("rope_theta", 10000.0))),
        **rope_scaling,
    }
