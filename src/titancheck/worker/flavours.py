"""Flavours small enough for a step in milliseconds, each cut down from the stack's own debugmodel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

_SHAPE = {"dim": 64, "n_heads": 4, "vocab_size": 512}


def _llama3(stock: Any) -> Any:
    return replace(stock, **_SHAPE, n_layers=4, multiple_of=32)


def _qwen3(stock: Any) -> Any:
    return replace(
        stock, **_SHAPE, n_layers=2, n_kv_heads=2, head_dim=16, hidden_dim=128, enable_weight_tying=False
    )


def _deepseek_v3(stock: Any) -> Any:
    experts = replace(stock.moe_args, num_experts=4, num_shared_experts=1, top_k=2)
    attention = {"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 16}
    return replace(
        stock, **_SHAPE, **attention, n_layers=2, inter_dim=128, moe_inter_dim=32, moe_args=experts
    )


TINY: dict[str, dict[str, Callable[[Any], Any]]] = {
    "llama3": {"tiny": _llama3, "tiny_gqa": lambda stock: replace(_llama3(stock), n_layers=2, n_kv_heads=2)},
    "qwen3": {"tiny": _qwen3, "tiny_tied": lambda stock: replace(_qwen3(stock), enable_weight_tying=True)},
    "deepseek_v3": {"tiny": _deepseek_v3},
}
