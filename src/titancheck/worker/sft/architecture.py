"""Reads a Hugging Face config.json as a torchtitan model. Imports no torch."""

from collections.abc import Mapping
from typing import Any

MODEL_VARIABLE = "TITANCHECK_SFT_MODEL"  # the folder with config.json
IMPORT_VARIABLE = "TITANCHECK_SFT_IMPORT"  # the user's own experimental.custom_import, whose place we take
FLAVOUR = "huggingface"
MODELS = {"llama": "llama3", "qwen3": "qwen3"}


def model_arguments(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """torchtitan's model name and arguments. A ValueError names what it cannot express."""
    kind = config.get("model_type")
    if kind not in MODELS:
        raise ValueError(f"its model_type is {kind!r}")
    for feature in ("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config"):
        if config.get(feature):
            raise ValueError(f"it sets {feature}")
    if config.get("hidden_act", "silu") != "silu":
        raise ValueError(f"its activation is {config['hidden_act']}")
    try:
        return MODELS[kind], _arguments(config, kind)
    except KeyError as missing:
        raise ValueError(f"its config lacks {missing}") from None


def _arguments(config: Mapping[str, Any], kind: str) -> dict[str, Any]:
    dim, heads, inner = config["hidden_size"], config["num_attention_heads"], config["intermediate_size"]
    head_dim = config.get("head_dim") or dim // heads
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling != "default" and (kind, scaling) != ("llama", "llama3"):
        raise ValueError(f"it scales RoPE by '{scaling}'")
    shared = {
        "dim": dim,
        "n_layers": config["num_hidden_layers"],
        "n_heads": heads,
        "n_kv_heads": config.get("num_key_value_heads") or heads,
        "vocab_size": config["vocab_size"],
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "rope_theta": rope.get("rope_theta", config.get("rope_theta", 10000.0)),
        "max_seq_len": config["max_position_embeddings"],
    }
    if kind == "qwen3":
        return {**shared, "head_dim": head_dim, "hidden_dim": inner}
    if head_dim * heads != dim:
        raise ValueError("its heads do not add up to hidden_size")
    # torchtitan's Llama always scales RoPE, so a plain one needs the factor 1.
    rope_scaling = {"scaling_factor": 1.0}
    if scaling == "llama3":
        same = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        rope_scaling = {"scaling_factor": rope["factor"], **{key: rope[key] for key in same}}
    # It derives the inner size from 8/3 of dim: aim at half of ours, and let it round up.
    multiplier = inner / 2 / (8 * dim // 3)
    return {
        **shared,
        "multiple_of": inner,
        "ffn_dim_multiplier": multiplier,
        "rope_scaling_args": rope_scaling,
    }
