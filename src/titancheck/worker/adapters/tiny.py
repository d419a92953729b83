"""The tiny flavours from torchtitan 0.3 on, cut from a stock one to the sizes of their 0.2 namesakes.

Each takes the model's module, its stock config, and the version's own arguments for the layer builder.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

_DIM, _HEADS, _HEAD_DIM, _VOCABULARY = 64, 4, 16, 512


def _around(stock: Any, layers: list[Any], **changes: Any) -> Any:
    return replace(
        stock,
        dim=_DIM,
        vocab_size=_VOCABULARY,
        layers=layers,
        tok_embeddings=replace(stock.tok_embeddings, num_embeddings=_VOCABULARY, embedding_dim=_DIM),
        norm=replace(stock.norm, normalized_shape=_DIM),
        lm_head=replace(stock.lm_head, in_features=_DIM, out_features=_VOCABULARY),
        **changes,
    )


def _shared(stock: Any, how: dict[str, Any]) -> dict[str, Any]:
    return {
        "dim": _DIM,
        "n_heads": _HEADS,
        "rope": replace(stock.layers[0].attention.rope, dim=_HEAD_DIM),
        **how,
    }


def _llama3(package: Any, stock: Any, how: dict[str, Any], n_layers: int = 4, **sizes: int) -> Any:
    return _around(
        stock, package._build_llama3_layers(**_shared(stock, how), n_layers=n_layers, hidden_dim=192, **sizes)
    )


def _qwen3(package: Any, stock: Any, how: dict[str, Any], tied: bool = False) -> Any:
    sizes = {"n_layers": 2, "n_kv_heads": 2, "head_dim": _HEAD_DIM, "hidden_dim": 128}
    if not tied:  # the stock embedding is tied, and so has no initialiser
        stock.tok_embeddings.param_init = package._EMBEDDING_INIT
    return _around(
        stock, package._build_qwen3_layers(**_shared(stock, how), **sizes), enable_weight_tying=tied
    )


def _deepseek_v3(package: Any, stock: Any, how: dict[str, Any]) -> Any:
    layers = package._build_dsv3_layers(
        **_shared(stock, how),
        **{"n_layers": 2, "n_dense_layers": 1, "dense_hidden_dim": 128, "moe_hidden_dim": 32},
        **{"q_lora_rank": 0, "kv_lora_rank": 32, "mscale": stock.layers[0].attention.mscale},
        **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), _HEAD_DIM),
        **{"num_experts": 4, "num_shared_experts": 1, "router_top_k": 2},
    )
    return _around(stock, layers)


TINY: dict[str, dict[str, Callable[..., Any]]] = {
    "llama3": {"tiny": _llama3, "tiny_gqa": partial(_llama3, n_layers=2, n_kv_heads=2)},
    "qwen3": {"tiny": _qwen3, "tiny_tied": partial(_qwen3, tied=True)},
    "deepseek_v3": {"tiny": _deepseek_v3},
}
