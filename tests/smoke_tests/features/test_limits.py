"""A call that torch-npu's documentation rules out is refused here too, and one at the limit is not."""

import pytest

from . import stack  # noqa: F401 # isort: skip

import torch

from titancheck.worker.npu.operators import OPERATORS
from titancheck.worker.npu.rules import Refused

from . import wheel
from .calls import examples, operator_of


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def ints(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def rotary(batch, heads, size, mode="half"):
    angles = zeros(1, 2, 1, size)
    return {"self": zeros(batch, 2, heads, size), "r1": angles, "r2": angles, "rotary_mode": mode}


def learned(call):
    return call | {"r1": call["r1"].clone().requires_grad_()}


def index_heads(count):
    return {"query": zeros(2, 4, count, 6), "weights": zeros(2, 4, count)}


def sparse_heads(count):
    return {"query": zeros(2, 4, count, 4), "query_rope": zeros(2, 4, count, 2)}


def mask(*start):
    return {"atten_mask": zeros(*start, 3, 5, dtype=torch.bool)}


def attention(heads, size):
    return dict.fromkeys(("query", "key", "value"), zeros(1, heads, 2, size)) | {"head_num": heads}


def groups(count):
    return {"weight": [zeros(count, 4, 5)], "group_list": torch.eye(count)[0].long() * 6}


def inner(size):
    return {"x": [zeros(6, size)], "weight": [zeros(3, size, 1)]}


def top_k(count):
    return {"indices": zeros(3, count, dtype=torch.int64)}


def picks(*row):
    return {"sparse_indices": ints(*row).expand(2, 4, 1, -1)}


def float32(*names):
    return lambda call: {name: call[name].float() for name in names}


LONG = torch.int64
# Operator: [(what our refusal says, what the wheel's page must mention, the change, a change at the limit)].
LIMITS = {
    "npu_rms_norm": [
        ("gamma must be float32", "gamma", float32("self"), float32("gamma")),
        ("float32 or self's", "gamma", {"gamma": zeros(8).half()}, float32("self", "gamma")),
        ("1 to 8 dimensions", "2-8", {"self": zeros(*[1] * 8, 8)}, {"self": zeros(8)}),
        ("not None", "float epsilon=1e-06", {"epsilon": None}, None),
        ("not torch.float64", "float32", {"self": zeros(2, 8).double(), "gamma": zeros(8).double()}, None),
    ],
    "npu_rotary_mul": [
        ("under 896", "896", rotary(1, 1, 896), rotary(1, 1, 894)),
        ("must be even", "896", rotary(1, 1, 3), None),
        ("each be under 1000", "1000", rotary(1000, 3, 2), rotary(999, 999, 2)),
        (
            "heads must be under 1000",
            "1000",
            rotary(10, 100, 2, "interleave"),
            rotary(9, 111, 2, "interleave"),
        ),
        ("3 or 4 dimensions", "4", {"self": zeros(5, 4)}, None),
        ("as self has", "4", {"self": zeros(5, 3, 4)}, None),
        ("at most 1024", "1024", learned(rotary(25, 41, 2)), learned(rotary(32, 32, 2))),
        ("half or interleave", "interleave", {"rotary_mode": "quarter"}, None),
    ],
    "npu_rotary_mul:per_sample": [("sequence only", "1S1D", {"rotary_mode": "interleave"}, {})],
    "npu_rotary_mul:tokens": [
        ("under 1000", "1000", {"self": zeros(5, 1000, 4)}, {"self": zeros(5, 999, 4)}),
        ("must vary", "layout", dict.fromkeys(("r1", "r2"), zeros(1, 3, 4)), None),
    ],
    "npu_rotary_mul:tokens_per_head": [("sequence only", "1S1D", {"rotary_mode": "interleave"}, {})],
    "npu_swiglu": [
        ("1 to 8", "1-8", {"self": zeros(*[1] * 8, 2)}, {"self": zeros(*[1] * 7, 2)}),
        ("empty", "shape", {"self": zeros(0, 2)}, {"self": zeros(1, 2)}),
        ("no dimension 2", "dim", {"dim": 2}, {"dim": -2}),
    ],
    "npu_moe_token_permute": [
        ("at most 512", "512", top_k(513), top_k(512)),
        ("padded_mode", "padded_mode", {"padded_mode": True}, None),
        ("from 0 to", "16777215", {"indices": ints(0, 1, -1)}, {"indices": ints(0, 1, 16777214)}),
        ("from 0 to", "16777215", {"indices": ints(0, 1, 16777215)}, None),
        ("int32 or int64", "int32", {"indices": ints(0, 1, 2, dtype=torch.int16)}, None),
        ("2 dimensions", "hidden_size", {"tokens": zeros(3, 1, 4)}, None),
        ("more than 6 rows", "num_out_tokens", {"num_out_tokens": -7}, {"num_out_tokens": -6}),
    ],
    "npu_moe_token_unpermute": [
        ("must be int32", "int32", {"sorted_indices": torch.arange(6)}, None),
        ("each row once", "topK_num - 1", {"sorted_indices": ints(0, 1, 2, 3, 4, 4)}, None),
        ("restore_shape", "restore_shape", {"restore_shape": [6, 4]}, None),
        ("at most 512", "512", {"probs": zeros(1, 513)}, None),
    ],
    "npu_grouped_matmul": [
        ("must be int64", "torch.int64", {"group_list": ints(2, 0, 4)}, None),
        ("1 to 1024 groups", "group_list", {"group_list": ints(dtype=LONG)}, groups(1)),
        ("split_item", "split_item", {"split_item": 4}, {"split_item": 3}),
        ("1 to 1024 groups", "1024", groups(1025), groups(1024)),
        ("under 65536", "65536", inner(65536), inner(65535)),
        ("negative", "group_list", {"group_list": ints(2, 1, 6, dtype=LONG), "group_list_type": 0}, None),
        ("cover 7", "group_list", {"group_list": ints(2, 1, 4, dtype=LONG)}, None),
        ("one type", "torch.float32", {"x": [zeros(6, 4).float()]}, None),
        ("transposed", "group_type", {"x": [zeros(4, 6).T]}, {"weight": [zeros(3, 5, 4).mT]}),
        ("must be None", "activation_input", {"activation_input": [zeros(1)]}, None),
    ],
    "npu_grouped_matmul:inner_axis": [
        ("x must be the transpose", "group_type", {"x": [zeros(4, 6)]}, {"x": [zeros(1, 6)]}),
        ("weight may not be", "group_type", {"weight": [zeros(5, 6).T]}, {"weight": [zeros(1, 6).T]}),
    ],
    "npu_fusion_attention": [
        ("unknown input_layout", "BNSD", {"input_layout": "NBSD"}, {"input_layout": "bnsd"}),
        ("needs input_layout TND", "varlen", {"sparse_mode": 7}, None),
        ("for TND only", "softmax_layout", {"softmax_layout": "TND"}, None),
        ("empty", "768", attention(1, 0), attention(1, 1)),
        ("768", "768", attention(1, 769), attention(1, 768)),
        ("at most 256", "256", attention(257, 2), attention(256, 2)),
        ("key ≥ value", "Dv", {"value": zeros(2, 2, 5, 9)}, {"value": zeros(2, 2, 5, 8)}),
        ("no multiple", "Nq/Nkv", {"key": zeros(2, 3, 5, 8), "value": zeros(2, 3, 5, 8)}, None),
        ("one type", "float32", float32("value"), float32("query", "key", "value")),
        ("2048", "2048", {"atten_mask": torch.ones(3, 5).triu(1).bool()}, None),
        ("above the diagonal", "2048", lambda call: {"atten_mask": ~call["atten_mask"]}, None),
        ("bool or uint8", "uint8", float32("atten_mask"), None),
        ("keep_prob", "(0, 1]", {"keep_prob": 0.0}, None),
        ("padding_mask", "padding_mask", {"padding_mask": zeros(1)}, None),
    ],
    "npu_fusion_attention:own_mask": [
        ("band", "band", {"next_tockens": 0}, {"next_tockens": 4}),
        ("B1SS or BNSS", "B1SS", mask(1, 4), mask(2, 4)),
        ("SS, 11SS", "11SS", mask(2), mask(2, 1)),
    ],
    "npu_lightning_indexer": [
        ("float16 or bfloat16", "bfloat16", float32("query", "key"), None),
        ("weights must be float32", "weights", {"weights": zeros(2, 4, 3).half()}, float32("weights")),
        ("at most 64 heads", "N1", index_heads(65), index_heads(64)),
        ("one head", "N2", {"key": zeros(2, 7, 3, 6)}, None),
        ("their defaults", "sparse_mode", {"pre_tokens": 8}, None),
        ("sparse_count", "3072", {"sparse_count": 2049}, {"sparse_count": 8192}),
        ("sparse_count", "1-2048", {"sparse_count": 0}, {"sparse_count": 1}),
        ("0 or 3", "0/3", {"sparse_mode": 2}, {"sparse_mode": 0}),
        ("BSND or TND", "TND", {"layout_query": "BNSD"}, None),
        ("int32", "int32", {"actual_seq_lengths_key": ints(7, 7, dtype=LONG)}, None),
        (
            "from 0 to 4",
            "actual_seq",
            {"actual_seq_lengths_query": ints(4, 5)},
            {"actual_seq_lengths_query": ints(4, 4)},
        ),
    ],
    "npu_sparse_flash_attention": [
        ("float16 or bfloat16", "bfloat16", float32("query", "key", "value"), None),
        ("int32", "int32", lambda call: {"sparse_indices": call["sparse_indices"].long()}, None),
        ("at most 128 heads", "Q_N", sparse_heads(129), sparse_heads(128)),
        ("same numbers", "value", {"value": zeros(2, 7, 1, 4)}, lambda call: {"value": call["key"].clone()}),
        ("power of two", "sparse_block_size", {"sparse_block_size": 3}, None),
        ("their defaults", "sparse_mode", {"next_tokens": 0}, None),
        ("shaped as query and key", "query_rope", {"query_rope": zeros(2, 4, 1, 2)}, None),
        ("come first", "sparse_size", picks(0, -1, 1), picks(0, 1, -1)),
        ("must start with", "KV_N", {"sparse_indices": zeros(2, 4, 3, dtype=torch.int32)}, None),
    ],
    "npu_sparse_lightning_indexer_grad_kl_loss": [
        ("float16 or bfloat16", "BFLOAT16", float32("query_index", "key_index"), None),
        (
            "one type",
            "FLOAT16",
            lambda c: {name: c[name].half() for name in ("query_index", "key_index")},
            None,
        ),
        ("weights must be float32", "weights", {"weights": zeros(2, 4, 3).half()}, float32("weights")),
        ("softmax_sum must be float32", "softmax_sum", {"softmax_sum": zeros(2, 1, 4, 2)}, None),
        ("must be 3", "sparse_mode", {"sparse_mode": 0}, None),
        ("more queries than keys", "S2", {"key": zeros(2, 3, 1, 4)}, None),
        ("softmax_max", "(B, N2, S1, G)", {"softmax_max": zeros(2, 2, 4, 1).float()}, None),
    ],
    "npu_dynamic_mx_quant": [
        ("multiple of 32", "1024", {"block_size": 48}, {"block_size": 1024}),
        ("rint", "rint", {"round_mode": "floor"}, None),
        ("at least as long", "float32", {"input": zeros(2, 31).float()}, {"input": zeros(2, 32).float()}),
        ("no axis", "axis", {"axis": 2}, {"axis": 1}),
        ("negative", "max_low_bound", {"max_low_bound": -1.0}, None),
        ("needs scale_alg 1", "max_low_bound", {"max_low_bound": 1.0, "scale_alg": 0}, None),
    ],
    "npu_quant_matmul": [
        ("one byte", "scale", float32("scale"), None),
        ("both be transposed", "x2", lambda call: {"x2": call["x2"].T.contiguous().T}, None),
    ],
}


@pytest.fixture(scope="module")
def pages():
    return wheel.docs(wheel.find())


@pytest.mark.parametrize(
    ("example", "refusal", "mention", "beyond", "within"),
    [
        pytest.param(example, *row, id=f"{example}-{row[0]}")
        for example, rows in LIMITS.items()
        for row in rows
    ],
)
def test_limit(pages, example, refusal, mention, beyond, within):
    name, call = operator_of(example), examples()[example]
    assert mention in pages[name], "torch-npu's page has changed: read it again"

    def run(change):
        OPERATORS[name](**call | (change(call) if callable(change) else change))

    run(within or {})
    with pytest.raises(Refused, match=f"torch_npu.{name}: an NPU would refuse this call: .*{refusal}"):
        run(beyond)
