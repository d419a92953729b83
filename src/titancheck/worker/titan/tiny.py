"""Cuts a model's config down to given sizes, by the names of its fields."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any

from .find import NotFound
from .tree import children, is_section

Sizes = dict[str, int]
VOCABULARY = 512
_COMMON = {"dim": 64, "n_heads": 4, "head_dim": 16, "vocab_size": VOCABULARY, "n_layers": 2, "inter_dim": 128}
_LATENT = {
    **_COMMON,
    **{"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 16},
    **{"moe_inter_dim": 32, "num_experts": 4, "num_shared_experts": 1, "top_k": 2},
}
_LLAMA = {**_COMMON, "inter_dim": 192, "multiple_of": 32}
_QWEN = {**_COMMON, "n_kv_heads": 2, "enable_weight_tying": False}
_EXPERTS = {"moe_inter_dim": 32, "num_experts": 4, "top_k": 2}
FLAVOURS: dict[str, dict[str, Sizes]] = {
    "llama3": {"tiny": {**_LLAMA, "n_layers": 4}, "tiny_gqa": {**_LLAMA, "n_kv_heads": 2}},
    "qwen3": {
        "tiny": _QWEN,
        "tiny_tied": {**_QWEN, "enable_weight_tying": True},
        "tiny_moe": {**_QWEN, **_EXPERTS},
    },
    "gpt_oss": {"tiny": {**_COMMON, **_EXPERTS, "n_kv_heads": 2, "sliding_window_size": 16}},
    "deepseek_v3": {"tiny": _LATENT},
}
SPARSE = {**_LATENT, "q_lora_rank": 32, "index_n_heads": 32, "index_head_dim": 16, "index_topk": 16}
_SYNONYMS = {"embedding_dim": "dim", "num_embeddings": "vocab_size", "group_size": "num_experts"}


def cut(stock: Any, sizes: Sizes) -> Any:
    """A copy. The stock config stays as it is."""
    small = _cut(stock, (), sizes)
    was_tied = getattr(stock, "enable_weight_tying", False)
    embedding = getattr(small, "tok_embeddings", None)
    if was_tied and not small.enable_weight_tying and getattr(embedding, "param_init", None):
        import torch

        # A tied embedding leaves its initialisation to the output layer.
        small.tok_embeddings.param_init = {"weight": functools.partial(torch.nn.init.normal_, std=1.0)}
    return small


def with_vocabulary(model: Any, size: int) -> Any:
    wider = copy.copy(model)
    wider.vocab_size = size
    for name, field in (
        ("tok_embeddings", "num_embeddings"),
        ("lm_head", "out_features"),
        ("output", "out_features"),
    ):
        if hasattr(getattr(model, name, None), field):
            setattr(wider, name, copy.copy(getattr(model, name)))
            setattr(getattr(wider, name), field, size)
    return wider


def _cut(node: Any, path: tuple[str, ...], sizes: Sizes) -> Any:
    if isinstance(node, list):
        return [
            _cut(item, path, sizes) for item in node[: sizes["n_layers"] if path == ("layers",) else None]
        ]
    if not is_section(node):
        return node
    small = copy.copy(node)
    for name, value in children(node):
        if name == "param_init" and isinstance(value, dict):
            small.param_init = {key: _resized(one, sizes) for key, one in value.items()}
        elif isinstance(value, int) or (value is None and name == "n_kv_heads"):
            setattr(small, name, _size(path, name, value, sizes))
        elif name != "sharding_config":
            object.__setattr__(small, name, _cut(value, (*path, name), sizes))
    return small


def _size(path: tuple[str, ...], name: str, stock: int | None, sizes: Sizes) -> int | None:
    owner = path[-1] if path else ""
    if name in ("in_features", "out_features"):
        return _linear(path, sizes)[name == "out_features"]
    if name == "normalized_shape":
        return stock if stock == 1 else _norm(owner, sizes)  # 1 marks a norm that is never built
    if owner == "score_func":  # its dim is an axis
        return stock
    if name == "dim" and owner == "rope":
        return sizes.get("qk_rope_head_dim", sizes["head_dim"])
    if name == "hidden_dim":
        return _hidden(path, sizes)
    if name == "n_kv_heads":
        return sizes.get(name, stock and sizes["n_heads"])
    if name == "packed_kv_head_dim":
        return sizes["qk_nope_head_dim"] + sizes["v_head_dim"]
    return sizes.get(_SYNONYMS.get(name, name), stock)


def _hidden(path: tuple[str, ...], sizes: Sizes) -> int:
    in_experts = any(part == "moe" or part.endswith("experts") for part in path)
    return sizes.get("moe_inter_dim", sizes["inter_dim"]) if in_experts else sizes["inter_dim"]


def _norm(name: str, sizes: Sizes) -> int:
    if name == "kv_norm":
        return sizes["kv_lora_rank"]
    return (
        sizes.get("q_lora_rank", sizes["head_dim"])
        if name in ("q_norm", "k_norm", "qk_norm")
        else sizes["dim"]
    )


def _linear(path: tuple[str, ...], sizes: Sizes) -> tuple[int, int]:
    """Its inputs and outputs."""
    dim, heads, head, hidden = sizes["dim"], sizes["n_heads"], sizes["head_dim"], _hidden(path, sizes)
    keys, rotary = sizes.get("n_kv_heads", heads) * head, sizes.get("qk_rope_head_dim", 0)
    queries, latent, rank = heads * (head + rotary), sizes.get("kv_lora_rank", 0), sizes.get("q_lora_rank", 0)
    known = {
        **dict.fromkeys(("wk", "wv", "wkv"), (dim, keys)),
        **dict.fromkeys(("w1", "w3", "w13"), (dim, hidden)),
        **dict.fromkeys(("output", "lm_head"), (dim, sizes["vocab_size"])),
        **{"wq": (dim, queries), "wqkv": (dim, queries + 2 * keys), "wo": (heads * head, dim)},
        **{"wq_a": (dim, rank), "wq_b": (rank, queries)},
        **{"wkv_a": (dim, latent + rotary), "wkv_b": (latent, 2 * heads * head)},
        **{"w2": (hidden, dim), "gate": (dim, sizes.get("num_experts", 0))},
    }
    if path[-1] not in known:
        raise NotFound(f"the size of {'.'.join(path)} for a tiny flavour (use a stock one)", *known)
    return known[path[-1]]


def _resized(initialiser: Callable[..., Any], sizes: Sizes) -> Callable[..., Any]:
    """The initialiser of a fused projection has closed over the stock numbers of heads."""
    if not isinstance(initialiser, types.FunctionType) or not initialiser.__closure__:
        return initialiser
    heads = {"n_kv_heads": sizes["n_heads"], **sizes}
    heads["heads_per_kv"] = heads["n_heads"] // heads["n_kv_heads"]
    code = initialiser.__code__
    cells = tuple(
        types.CellType(heads[name]) if name in heads else cell
        for name, cell in zip(code.co_freevars, initialiser.__closure__, strict=True)
    )
    return types.FunctionType(code, initialiser.__globals__, code.co_name, initialiser.__defaults__, cells)
