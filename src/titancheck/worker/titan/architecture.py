"""transformers' config for a model, from what the trainer's config declares and never from its modules."""

from typing import Any

from ..protocol import Architecture
from .find import NotFound, find, optional
from .tree import sections

FAMILIES = {
    "llama3": "llama",
    "llama4": "llama4_text",
    "qwen3": "qwen3",
    "deepseek_v3": "deepseek_v3",
    "gpt_oss": "gpt_oss",
}
Options = dict[str, Any]


class Unlike(Exception):
    """transformers cannot be given this model."""


def declared(name: str, config: Any, length: int) -> Architecture:
    if name not in FAMILIES:
        raise Unlike(f"titancheck knows transformers' form of {', '.join(FAMILIES)}, and not of {name}")
    try:
        return _Declared(name, config, length).architecture()
    except NotFound as error:
        raise Unlike(str(error)) from None


class _Declared:
    """A config is flat, holds one layer for all, or holds each layer."""

    def __init__(self, name: str, config: Any, length: int) -> None:
        self.name, self.config, self.length = name, config, length
        self.attention = optional("layers.0.attention", "layer.attention", on=config, default=config)
        self.rope = optional("rope", on=self.attention) or optional("rope", on=config)
        self.layers = optional("n_layers", on=config) or len(find("the layers", "layers", on=config))
        routed = optional("moe_enabled", "layer.moe_enabled", on=config, default=True)
        self.router = next((one for one in sections(config) if routed and hasattr(one, "score_func")), None)

    def architecture(self) -> Architecture:
        heads, dim = self.get("n_heads"), self.get("dim")
        options = {
            "vocab_size": self.get("vocab_size"),
            "hidden_size": dim,
            "num_hidden_layers": self.layers,
            "num_attention_heads": heads,
            "num_key_value_heads": self.get("n_kv_heads", heads),
            "head_dim": self.get("qk_rope_head_dim", 0) or self.get("head_dim", dim // heads),
            "rms_norm_eps": find("the norms' epsilon", "norm_eps", "norm.eps", on=self.config),
            "tie_word_embeddings": self.get("enable_weight_tying", False),
            "rope_parameters": self.angles(),
            "max_position_embeddings": max(self.length, 131072),
        }
        if options["rope_parameters"]["rope_type"] == "yarn":  # transformers wants these to agree
            options["max_position_embeddings"] = int(self.get("rope_factor") * self.get("original_seq_len"))
        if self.router:
            if getattr(self.router, "_debug_force_load_balance", False) or "RoundRobin" in repr(
                type(self.router)
            ):
                raise Unlike("its routers deal tokens out in turn, which transformers cannot do")
            options |= {
                "num_experts_per_tok": self.router.top_k,
                "num_local_experts": self.get("num_experts"),
            }
        family = "qwen3_moe" if self.name == "qwen3" and self.router else FAMILIES[self.name]
        options |= getattr(self, family, dict)()
        inner = repr([type(one) for one in sections(getattr(self.attention, "inner_attention", None))])
        # Where the config names no mask, the kind of attention decides.
        kind = optional("attn_type", "attn_backend", on=self.attention, default=inner).lower()
        mask = optional("attn_mask_type", "mask_type", on=self.attention, default="block_causal")
        masked = mask == "block_causal" and ("flex" in kind or "varlen" in kind)
        softmax = bool(self.router) and "softmax" in repr(self.get("score_func")).lower()
        # DeepSeek-V3's flat config has norm_eps for its layers alone.
        unset = self.name == "deepseek_v3" and not hasattr(self.config, "norm")
        return Architecture(family, options, masked, softmax, 2.0**-23 if unset else None)

    def get(self, name: str, *default: Any) -> Any:
        """The first value under that name, from the outside in."""
        values = (getattr(one, name, None) for one in (self.config, self.attention, *sections(self.config)))
        for value in (*(one for one in values if one is not None), *default):
            return value
        raise NotFound(f"the model's {name}", name)

    def angles(self) -> Options:
        theta = float(self.rope.theta if self.rope else self.get("rope_theta"))
        scaling = getattr(self.rope, "scaling", None)
        if scaling == "llama" or getattr(self.config, "rope_scaling_args", None):
            same = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
            more = {"rope_type": "llama3", "factor": self.get("scaling_factor")}
            return {"rope_theta": theta, **more, **{name: self.get(name) for name in same}}
        if scaling not in (None, "yarn") or self.get("rope_factor", 1) <= 1 or self.keeps_its_own_length():
            return {"rope_type": "default", "rope_theta": theta}
        deepseek = self.name == "deepseek_v3"
        return {
            "rope_type": "yarn",
            "rope_theta": theta,
            "factor": float(self.get("rope_factor")),
            "original_max_position_embeddings": self.get("original_seq_len"),
            "beta_fast": float(self.get("ntk_beta", 0) or self.get("beta_fast")),
            "beta_slow": float(self.get("ntk_alpha", 0) or self.get("beta_slow")),
            "truncate": self.get("truncate", deepseek),
            **(dict.fromkeys(("mscale", "mscale_all_dim"), self.get("mscale")) if deepseek else {}),
        }

    def keeps_its_own_length(self) -> bool:
        """As DeepSeek's own code does, an early trainer stretches RoPE only past the original length."""
        early = self.name == "deepseek_v3" and not hasattr(self.rope, "truncate")
        return early and self.length <= self.get("original_seq_len")

    def qwen3_moe(self) -> Options:
        return {"num_experts": self.get("num_experts"), "norm_topk_prob": self.get("route_norm")}

    def deepseek_v3(self) -> Options:
        same = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        blocks = getattr(self.config, "layers", ())
        dense = sum(not any(hasattr(one, "score_func") for one in sections(block)) for block in blocks)
        return {
            **{name: self.get(name) for name in same},
            "q_lora_rank": self.get("q_lora_rank") or None,
            "first_k_dense_replace": self.get("n_dense_layers", dense),
            "n_routed_experts": self.get("num_experts", 2),
            "n_group": self.get("num_expert_groups", 1),
            "topk_group": self.get("num_limited_groups", 1),
            "norm_topk_prob": self.get("route_norm", False),
            "routed_scaling_factor": float(self.get("route_scale", 1)),
        }

    def gpt_oss(self) -> Options:
        return {"sliding_window": self.get("sliding_window_size"), "swiglu_limit": self.get("swiglu_limit")}

    def llama4_text(self) -> Options:
        without_rope = self.get("every_n_layers_nope", 0)
        return {
            "interleave_moe_layer_step": self.get("interleave_moe_layer_step"),
            "no_rope_layers": [int(not without_rope or at % without_rope > 0) for at in range(self.layers)],
            "attention_chunk_size": self.get("fixed_attn_block_size") if without_rope else self.length,
            "use_qk_norm": False,
            "attn_temperature_tuning": False,
        }
