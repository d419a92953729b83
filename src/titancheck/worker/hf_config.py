"""The transformers config for a model, since the trainer's export holds weights alone."""

from types import SimpleNamespace
from typing import Any


def knows(name: str, args: Any) -> bool:
    return name == "llama3" or (name == "qwen3" and not args.moe_enabled)


def as_args(config: Any) -> Any:
    """A model's config of torchtitan 0.3 or later, under the names of 0.2."""
    attention = config.layers[0].attention
    return SimpleNamespace(
        vocab_size=config.vocab_size,
        dim=config.dim,
        n_layers=len(config.layers),
        n_heads=attention.n_heads,
        n_kv_heads=attention.n_kv_heads,
        head_dim=attention.head_dim or config.dim // attention.n_heads,
        norm_eps=config.norm.eps,
        enable_weight_tying=config.enable_weight_tying,
        rope_theta=attention.rope.theta,
        rope_scaling_args=attention.rope,
    )


def build(name: str, args: Any, model: Any) -> Any:
    import transformers

    shared = {
        "vocab_size": args.vocab_size,
        "hidden_size": args.dim,
        "intermediate_size": model.layers["0"].feed_forward.w2.in_features,
        "num_hidden_layers": args.n_layers,
        "num_attention_heads": args.n_heads,
        "num_key_value_heads": args.n_kv_heads or args.n_heads,
        "rms_norm_eps": args.norm_eps,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": getattr(args, "enable_weight_tying", False),
    }
    rope = {"rope_type": "default", "rope_theta": float(args.rope_theta)}
    if name == "qwen3":
        return transformers.Qwen3Config(**shared, head_dim=args.head_dim, rope_parameters=rope)
    scaling = args.rope_scaling_args
    rope |= {
        "rope_type": "llama3",
        "factor": scaling.scaling_factor,
        "low_freq_factor": scaling.low_freq_factor,
        "high_freq_factor": scaling.high_freq_factor,
        "original_max_position_embeddings": scaling.original_max_position_embeddings,
    }
    return transformers.LlamaConfig(**shared, rope_parameters=rope)
