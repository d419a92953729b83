"""The trainer's weights under transformers' names and layouts. Gradients flow back through every step."""

import re
from collections.abc import Callable, Mapping

import torch

from ..protocol import Architecture

Weights = dict[str, torch.Tensor]
# From any trainer's name for a module or a tensor to one spelling.
_SPELLING = (
    (r"_[A-Z]+$", ""),
    (r"^output\b", "lm_head"),
    (r"\.(moe|feed_forward)\b", ".mlp"),
    (r"\.(qkv_linear|inner_attention|inner_experts)\b", ""),
    (r"\.routed_experts\b", ".experts"),
    (r"(\.experts\.w\d+)$", r"\1.weight"),
    (r"\.mlp2_", ".w2."),
    (r"\.mlp1_", ".interleaved."),
)
_PARTS = {
    **{"tok_embeddings": "embed_tokens", "attention": "self_attn"},
    **{"attention_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"},
    **{"wq": "q_proj", "wk": "k_proj", "wv": "v_proj", "wo": "o_proj"},
    **{"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"},
}
_FAMILY_PARTS = {
    "deepseek_v3": {
        **{"wq_a": "q_a_proj", "q_norm": "q_a_layernorm", "wq_b": "q_b_proj"},
        **{"wkv_a": "kv_a_proj_with_mqa", "kv_norm": "kv_a_layernorm", "wkv_b": "kv_b_proj"},
        "expert_bias": "gate.e_score_correction_bias",
    },
    "llama4_text": {"mlp": "feed_forward", "shared_experts": "shared_expert"},
}
_TRANSPOSED_EXPERTS = ("gpt_oss", "llama4_text")


def their_name(name: str, family: str) -> str:
    """Of a module, or of a tensor that keeps its layout."""
    parts = _PARTS | _FAMILY_PARTS.get(family, {})
    name = _spelt(name).replace("router.gate", "router" if family in _TRANSPOSED_EXPERTS else "gate")
    path = ".".join(parts.get(one, one) for one in name.split("."))
    return path if name.startswith("lm_head") else f"model.{path}"


def for_transformers(ours: Mapping[str, torch.Tensor], architecture: Architecture) -> Weights:
    family, options = architecture.family, architecture.options
    weights: Weights = {}
    for name, tensor in ours.items():
        weights |= _unfused(_spelt(name), tensor, architecture)
    theirs: Weights = {}
    for name, tensor in weights.items():
        if family == "llama" and re.search(r"\.w[qk]\.", name):  # it rotates halves, and the trainer pairs
            tensor = tensor.unflatten(0, (-1, options["head_dim"] // 2, 2)).transpose(1, 2).flatten(0, 2)
        if not (expert := re.fullmatch(r"(.*\.experts)\.(w\d)\.(weight|bias)", name)):
            theirs[their_name(name, family)] = tensor
        elif expert[2] != "w3":
            if expert[2] == "w1":
                both = [tensor, weights[name.replace(".w1.", ".w3.")]]
                tensor = torch.stack(both, 2 if family == "gpt_oss" else 1).flatten(1, 2)
            ending = {"w1": "gate_up_proj", "w2": "down_proj"}[expert[2]] + (
                "_bias" if expert[3] == "bias" else ""
            )
            turned = family in _TRANSPOSED_EXPERTS and tensor.ndim == 3
            theirs[f"{their_name(expert[1], family)}.{ending}"] = tensor.mT if turned else tensor
    # Most families have no place for the balancing bias.
    return {name: tensor for name, tensor in theirs.items() if not name.endswith(".expert_bias")}


def inner_sizes(theirs: Weights, family: str) -> dict[str, int]:
    """Some configs leave them to a formula."""

    def size(pattern: str, of: Callable[[torch.Tensor], int]) -> int:
        return next((of(one) for name, one in theirs.items() if re.search(pattern, name)), 0)

    dense, shared = (size(rf"\.({owner})\.up_proj", len) for owner in ("mlp|feed_forward", "shared_experts"))
    expert = size(r"\.experts\.down_proj$", lambda one: one.shape[1 if family in _TRANSPOSED_EXPERTS else 2])
    sizes = {"intermediate_size": dense, "moe_intermediate_size": expert}
    if family in _TRANSPOSED_EXPERTS:
        sizes = {"intermediate_size_mlp": dense, "intermediate_size": expert}
    return {name: one for name, one in (sizes | {"n_shared_experts": shared // (expert or 1)}).items() if one}


def _spelt(name: str) -> str:
    for pattern, spelling in _SPELLING:
        name = re.sub(pattern, spelling, name)
    return name


def _unfused(name: str, tensor: torch.Tensor, architecture: Architecture) -> Weights:
    options = architecture.options
    if ".wqkv." in name:  # by key-value head: its queries, its key and its value
        groups = tensor.unflatten(0, (options["num_key_value_heads"], -1, options["head_dim"]))
        parts = zip(("wq", "wk", "wv"), groups.split([groups.shape[1] - 2, 1, 1], 1), strict=True)
        return {name.replace("wqkv", part): one.flatten(0, 2) for part, one in parts}
    if ".interleaved." in name:
        return {name.replace("interleaved", part): tensor[:, at::2] for at, part in enumerate(("w1", "w3"))}
    if ".w13." in name:
        experts = tensor.shape[: int(".experts." in name)]
        inputs = tensor.shape[-1:] if name.endswith("weight") else ()
        halves = tensor.reshape(*experts, 2, -1, *inputs).unbind(len(experts))
        return {name.replace("w13", part): one for part, one in zip(("w1", "w3"), halves, strict=True)}
    return {name: tensor}
