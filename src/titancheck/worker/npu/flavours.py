"""Small flavours of the models that torchtitan-npu converts. Its own smallest take gigabytes a rank."""

import sys
from dataclasses import replace
from typing import Any

from ..titan.tiny import VOCABULARY

NAME = "tiny"

# CANN's sparse-attention kernels are built for the published models' sizes, which the emulation does
# not demand. They make a CPU step many times slower, so only a real torch_npu gets them.
V32_KERNEL_SIZES = {
    "n_heads": 64,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 2048,
}
V4_KERNEL_SIZES = {
    "n_heads": 64,
    "head_dim": 512,
    "rope_head_dim": 64,
    "window_size": 128,
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 512,
}


def register() -> list[tuple[str, str]]:
    """For a torchtitan-npu whose flavours are flat arguments. Returns each model and flavour that it adds."""
    from torchtitan_npu.models import deepseek_v4, deepseek_v32

    deepseek_v32.deepseekv32_args.setdefault(NAME, _v32(**kernel_sizes(V32_KERNEL_SIZES)))
    deepseek_v4.deepseekv4_args.setdefault(NAME, _v4(**kernel_sizes(V4_KERNEL_SIZES)))
    _register_upstream_experts()
    return [("deepseek_v32", NAME), ("deepseek_v4", NAME), ("llama4", NAME), ("qwen3", f"{NAME}_moe")]


def kernel_sizes(sizes: dict[str, int]) -> dict[str, int]:
    return {} if getattr(sys.modules["torch_npu"], "EMULATED", False) else sizes


def least_length(model: str) -> int:
    """The kernels choose a fixed number of keys, so a sequence must have that many."""
    sizes = {"deepseek_v32": V32_KERNEL_SIZES, "deepseek_v4": V4_KERNEL_SIZES}.get(model, {})
    return kernel_sizes(sizes).get("index_topk", 0)


def _register_upstream_experts() -> None:
    """Upstream's other models with experts, which npu_gmm and npu_permute convert too."""
    from torchtitan.protocols.train_spec import get_train_spec

    shape = {"vocab_size": VOCABULARY, "dim": 64, "n_layers": 2, "n_heads": 4}
    for model, stock, name, sizes in (
        ("llama4", "debugmodel", NAME, {"multiple_of": 32}),
        ("qwen3", "debugmodel_moe", f"{NAME}_moe", {"n_kv_heads": 2, "head_dim": 16, "moe_inter_dim": 32}),
    ):
        known = get_train_spec(model).model_args
        experts = replace(known[stock].moe_args, num_experts=4, top_k=2, use_grouped_mm=False)
        known.setdefault(name, replace(known[stock], **shape, **sizes, moe_args=experts))


def _v32(**sizes: int) -> Any:
    from torchtitan.models.moe import MoEArgs
    from torchtitan_npu.models.deepseek_v32 import DeepSeekV32ModelArgs

    small = {
        "n_heads": 4,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 8,
        # With few heads, ReLU makes many scores exactly 0, and top-k may break the ties either way.
        "index_n_heads": 32,
        "index_head_dim": 16,
        "index_topk": 16,  # under the sequence length, so that attention is really sparse
    }
    return DeepSeekV32ModelArgs(
        vocab_size=VOCABULARY,
        dim=64,
        inter_dim=128,
        moe_inter_dim=32,
        n_layers=2,
        n_dense_layers=1,
        q_lora_rank=32,
        qk_nope_head_dim=16,
        v_head_dim=16,
        moe_args=MoEArgs(
            num_experts=8,
            num_shared_experts=1,
            top_k=2,
            score_func="sigmoid",
            route_norm=True,
            score_before_experts=False,
            use_grouped_mm=False,  # that path rounds to bfloat16; npu_gmm turns it on
        ),
        **(small | sizes),
    )


def _v4(**sizes: int) -> Any:
    from torchtitan_npu.models.deepseek_v4 import DeepSeekV4ModelArgs, MoEArgs

    small = {
        "n_heads": 4,
        "head_dim": 32,
        "rope_head_dim": 8,
        "window_size": 16,
        "index_n_heads": 32,
        "index_head_dim": 16,
        "index_topk": 8,
    }
    return DeepSeekV4ModelArgs(
        vocab_size=VOCABULARY,
        dim=64,
        moe_inter_dim=32,
        n_layers=2,
        compress_ratios=(1, 4),
        q_lora_rank=32,
        o_lora_rank=16,
        o_groups=2,
        moe_args=MoEArgs(
            num_experts=8,
            num_shared_experts=1,
            top_k=2,
            score_func="sqrtsoftplus",
            route_norm=True,
            score_before_experts=False,
            use_grouped_mm=False,
            n_hash_layers=1,
            swiglu_limit=10,
        ),
        **(small | sizes),
    )
