"""Valid calls of each emulated operator, as keyword arguments. Sizes differ, so that a swap of axes shows."""

import torch

from titancheck.worker.npu.operators import OPERATORS
from titancheck.worker.npu.quantisation import FLOAT8_E8M0FNU
from titancheck.worker.npu.rules import wide

# Heads, latent size, rotary size, index heads, index size, keys picked.
SMALL = (2, 4, 2, 3, 6, 3)
PUBLISHED = (64, 512, 64, 64, 128, 2048)  # what CANN's kernels are built for


def examples(dtype=torch.bfloat16, sizes=SMALL):
    """{"operator" or "operator:variant": arguments}"""
    generator = torch.Generator().manual_seed(0)

    def values(*shape):
        return (torch.rand(shape, generator=generator, dtype=torch.float64) * 2 - 1).to(dtype)

    return _layers(values) | _experts(values) | _sparse(values, *sizes) | _quantised(values, dtype)


def _layers(values):
    dense = {"head_num": 4, "scale": 0.5}
    bnsd = {"query": values(2, 4, 3, 8), "key": values(2, 2, 5, 8), "value": values(2, 2, 5, 6)}
    bsnd = {name: tensor.transpose(1, 2).contiguous() for name, tensor in bnsd.items()}
    causal = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    rotary = {"self": values(2, 5, 3, 4), "r1": values(1, 5, 1, 4), "r2": values(1, 5, 1, 4)}
    tokens = {"self": values(5, 3, 4), "r1": values(5, 1, 4), "r2": values(5, 1, 4)}
    return {
        "npu_rms_norm": {"self": values(2, 3, 8), "gamma": values(8), "epsilon": 1e-2},
        "npu_rms_norm:two_axes": {"self": values(2, 3, 8), "gamma": values(3, 8)},
        "npu_rms_norm:float32_gamma": {"self": values(2, 3, 8), "gamma": wide(values(8))},
        "npu_rotary_mul": rotary,
        "npu_rotary_mul:tokens": tokens,
        "npu_rotary_mul:tokens_interleave": tokens | {"rotary_mode": "interleave"},
        "npu_rotary_mul:tokens_per_head": tokens | {"r1": values(5, 3, 4), "r2": values(5, 3, 4)},
        "npu_rotary_mul:interleave": rotary | {"rotary_mode": "interleave"},
        "npu_rotary_mul:per_sample": rotary | {"r1": values(2, 5, 1, 4), "r2": values(2, 5, 1, 4)},
        "npu_swiglu": {"self": values(4, 6)},
        "npu_swiglu:first_axis": {"self": values(4, 6), "dim": 0},
        "npu_fusion_attention": dense
        | bnsd
        | {"input_layout": "BNSD", "atten_mask": causal, "sparse_mode": 2},
        "npu_fusion_attention:from_end": dense
        | bsnd
        | {"input_layout": "BSND", "atten_mask": causal, "sparse_mode": 3},
        "npu_fusion_attention:own_mask": dense
        | bnsd
        | {"input_layout": "BNSD", "atten_mask": torch.eye(3, 5).bool()},
        "npu_fusion_attention:no_mask": dense | bnsd | {"input_layout": "BNSD"},
        "empty_with_swapped_memory": {"size": [3, 4], "dtype": torch.float32, "device": torch.device("cpu")},
    }


def _experts(values):
    routes = {"tokens": values(3, 4), "indices": torch.tensor([[2, 0], [1, 2], [0, 1]])}
    places = torch.tensor([4, 0, 2, 5, 1, 3], dtype=torch.int32)
    permuted = {"permuted_tokens": values(6, 4), "sorted_indices": places}
    groups = {"group_list": torch.tensor([2, 0, 4]), "split_item": 2, "group_list_type": 1}
    rows = groups | {"x": [values(6, 4)], "weight": [values(3, 4, 5)], "group_type": 0}
    return {
        "npu_moe_token_permute": routes,
        "npu_moe_token_permute:one_expert_each": routes | {"indices": torch.tensor([1, 0, 1])},
        "npu_moe_token_permute:first_four": routes | {"num_out_tokens": 4},
        "npu_moe_token_permute:all_but_one": routes | {"num_out_tokens": -1},
        "npu_moe_token_unpermute": permuted,
        "npu_moe_token_unpermute:weighted": permuted | {"probs": values(3, 2)},
        "_npu_moe_token_unpermute_with_routing_map": permuted | {"restore_shape": [6, 4]},
        "npu_moe_token_unpermute_with_routing_map_grad": {
            **{"unpermuted_tokens_grad": values(6, 4), "out_index": places, "permuted_token_id": places},
            **dict.fromkeys(("routing_map", "permuted_tokens", "probs")),
            **{"drop_and_pad": False, "restore_shape": [6, 4]},
        },
        "npu_moe_re_routing": {
            "tokens": values(8, 4),
            "expert_token_num_per_rank": torch.tensor([[1, 2, 1], [2, 1, 1]]),
            "per_token_scales": wide(values(8)),
        },
        "npu_grouped_matmul": rows,
        "npu_grouped_matmul:offsets": rows | {"group_list": torch.tensor([2, 2, 6]), "group_list_type": 0},
        "npu_grouped_matmul:inner_axis": groups
        | {"x": [values(6, 4).T], "weight": [values(6, 5)], "group_type": 2, "split_item": 3},
    }


def _sparse(values, heads, latent, rotary, index_heads, index_size, picked):
    queries, keys = 4, 7
    index = {"query": values(2, queries, index_heads, index_size), "key": values(2, keys, 1, index_size)}
    index |= {"weights": values(2, queries, index_heads), "sparse_count": picked}
    shared = {"query": values(2, queries, heads, latent), "key": values(2, keys, 1, latent)}
    shared |= {"query_rope": values(2, queries, heads, rotary), "key_rope": values(2, keys, 1, rotary)}
    shared |= {"sparse_indices": OPERATORS["npu_lightning_indexer"](**index)[0], "scale_value": latent**-0.5}
    attend = shared | {"value": shared["key"], "attention_mode": 2}
    _, peak, total = OPERATORS["npu_sparse_flash_attention"](**attend, return_softmax_lse=True)
    loss = shared | {"query_index": index["query"], "key_index": index["key"], "weights": index["weights"]}
    return {
        "npu_lightning_indexer": index,
        "npu_lightning_indexer:values": index | {"return_value": True},
        "npu_lightning_indexer:more_than_there_are": index | {"sparse_count": 2048},
        "npu_sparse_flash_attention": attend | {"return_softmax_lse": True},
        "npu_sparse_flash_attention:no_statistics": attend,
        "npu_sparse_lightning_indexer_grad_kl_loss": loss | {"softmax_max": peak, "softmax_sum": total},
    }


def _quantised(values, dtype):
    if dtype == torch.float64:  # rounding has no gradient to check
        return {}
    rows = {"input": values(5, 96), "dst_type": torch.float8_e4m3fn, "scale_alg": 1}
    columns = rows | {"input": values(96, 3), "axis": -2}
    (x1, scale1), (x2, scale2) = (OPERATORS["npu_dynamic_mx_quant"](**call) for call in (rows, columns))
    return {
        "npu_dynamic_mx_quant": rows,
        "npu_dynamic_mx_quant:columns": columns,
        "npu_dynamic_mx_quant:ocp": rows | {"scale_alg": 0, "dst_type": torch.float8_e5m2},
        "npu_quant_matmul": {
            **{"x1": x1, "x2": x2, "scale": scale2, "pertoken_scale": scale1, "output_dtype": dtype},
            **{
                "scale_dtype": FLOAT8_E8M0FNU,
                "pertoken_scale_dtype": FLOAT8_E8M0FNU,
                "group_sizes": [1, 1, 32],
            },
        },
    }


def operator_of(example):
    return example.partition(":")[0]
