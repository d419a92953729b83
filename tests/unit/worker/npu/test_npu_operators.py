"""Values worked out by hand or by torch's own layers. The features suite holds the rest against torch-npu."""

import sys
from types import ModuleType

import pytest
import torch

from titancheck.worker import npu
from titancheck.worker.npu import standin
from titancheck.worker.npu.operators import OPERATORS
from titancheck.worker.npu.quantisation import FLOAT8_E8M0FNU
from titancheck.worker.npu.rules import NotEmulated, Refused


@pytest.fixture
def torch_npu(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", None)
    monkeypatch.setattr(torch, "npu", None, raising=False)
    standin.register()
    return sys.modules["torch_npu"]


def test_an_unknown_operator_exists_and_fails_by_name(torch_npu):
    assert hasattr(torch_npu, "npu_all_gather_base_mm")
    with pytest.raises(
        NotEmulated, match=r"torch_npu\.npu_all_gather_base_mm is not emulated.*--backend npu"
    ):
        torch_npu.npu_all_gather_base_mm(torch.ones(1))


def test_another_unknown_name_is_a_missing_attribute(torch_npu):
    with pytest.raises(AttributeError, match=r"torch_npu\.npu\.Stream is not emulated"):
        torch_npu.npu.Stream()


def test_an_argument_that_is_not_emulated_is_named_not_ignored(torch_npu):
    x = torch.ones(1, 1, 1, 2)
    with pytest.raises(NotEmulated, match="npu_rotary_mul with rotate is not emulated"):
        torch_npu.npu_rotary_mul(x, x, x, rotate=torch.eye(2))


def test_only_calls_that_ran_are_counted(torch_npu):
    before = npu.calls["npu_swiglu"]
    torch_npu.npu_swiglu(torch.ones(2))
    with pytest.raises(Refused):
        torch_npu.npu_swiglu(torch.ones(3))
    assert npu.calls["npu_swiglu"] == before + 1


def test_install_leaves_a_stand_in_alone_and_refuses_the_real_module(torch_npu, monkeypatch):
    npu.install()
    assert sys.modules["torch_npu"] is torch_npu
    monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
    with pytest.raises(RuntimeError, match="real torch_npu is already imported"):
        npu.install()


def test_float32_needs_the_switch(monkeypatch):
    call = torch.ones(1, 2, 1, 4), torch.ones(1, 2, 1, 4), torch.ones(1, 2, 1)
    monkeypatch.delenv(npu.ANY_FLOAT, raising=False)
    with pytest.raises(Refused, match=npu.ANY_FLOAT):
        OPERATORS["npu_lightning_indexer"](*call, sparse_count=1)
    monkeypatch.setenv(npu.ANY_FLOAT, "1")
    assert OPERATORS["npu_lightning_indexer"](*call, sparse_count=1)[0].shape == (1, 2, 1, 1)


def test_permute_is_stable_and_says_where_each_copy_went():
    tokens, experts = torch.tensor([[0.0], [1.0], [2.0]]), torch.tensor([[2, 0], [1, 2], [0, 1]])
    permuted, places = OPERATORS["npu_moe_token_permute"](tokens, experts)
    assert permuted.flatten().tolist() == [0, 2, 1, 2, 0, 1]
    assert places.tolist() == [4, 0, 2, 5, 1, 3]
    weights = torch.tensor([[1.0, 1.0], [2.0, 3.0], [0.0, 4.0]])
    assert OPERATORS["npu_moe_token_unpermute"](permuted, places, weights).flatten().tolist() == [0, 5, 8]


def test_rows_past_the_last_group_are_nan():
    options = {"group_list": torch.tensor([1, 2]), "split_item": 2, "group_type": 0}
    (out,) = OPERATORS["npu_grouped_matmul"](
        [torch.ones(3, 1)], [torch.tensor([[[2.0]], [[3.0]]])], **options
    )
    assert out[:2].flatten().tolist() == [2, 3]
    assert out[2].isnan().all()


def test_the_indexer_lines_the_last_query_up_with_the_last_key():
    keys = torch.tensor([1.0, 3.0, 2.0]).view(1, 3, 1, 1).bfloat16()
    ones = torch.ones(1, 2, 1, 1).bfloat16()
    picked, _ = OPERATORS["npu_lightning_indexer"](ones, keys, ones[..., 0], sparse_count=4)
    assert picked[0, :, 0].tolist() == [[1, 0, -1, -1], [1, 2, 0, -1]]


@pytest.mark.parametrize(("mode", "offset"), [(2, 0), (3, 2)])
def test_fusion_attention_is_torchs_attention(mode, offset):
    q, k, v = (torch.randn(2, heads, length, 8) for heads, length in ((4, 3), (2, 5), (2, 5)))
    mask = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    found = OPERATORS["npu_fusion_attention"](
        q, k, v, 4, "BNSD", atten_mask=mask, scale=0.3, sparse_mode=mode
    )
    seen = torch.ones(3, 5, dtype=torch.bool).tril(offset)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(found[0], expected)


@pytest.mark.parametrize(("algorithm", "exponent", "stored"), [(0, 0, 448), (1, 1, 256)])
def test_the_mx_scale_of_a_peak_just_over_the_largest_float8(algorithm, exponent, stored):
    values, scales = OPERATORS["npu_dynamic_mx_quant"](
        torch.full((1, 32), 500.0), dst_type=torch.float8_e4m3fn, scale_alg=algorithm
    )
    assert scales.tolist() == [[[127 + exponent, 0]]]
    assert set(values.float().flatten().tolist()) == {stored}


def test_rms_norm_keeps_a_float32_gamma_and_the_type_of_its_input():
    x, gamma = torch.linspace(-2, 2, 64).bfloat16(), torch.linspace(1, 2, 64)
    found, _ = OPERATORS["npu_rms_norm"](x, gamma)
    expected = torch.nn.functional.rms_norm(x.float(), (64,), gamma, 1e-6).bfloat16()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_rms_norm_takes_1e_6_for_epsilon_and_not_torchs_default():
    _, rstd = OPERATORS["npu_rms_norm"](torch.zeros(1, 2), torch.ones(2))
    assert rstd.item() == pytest.approx(1000)


@pytest.mark.parametrize(("mode", "expected"), [("half", [-3, -4, 1, 2]), ("interleave", [-2, 1, -4, 3])])
def test_a_quarter_turn_of_packed_tokens(mode, expected):
    x, sines = torch.tensor([1.0, 2, 3, 4]).expand(2, 3, 4), torch.ones(2, 1, 4)
    assert OPERATORS["npu_rotary_mul"](x, 0 * sines, sines, mode).tolist() == [[expected] * 3] * 2


def test_rotary_angles_are_rounded_to_the_type_of_the_input():
    x, sines = torch.ones(1, 1, 1, 2).bfloat16(), torch.full((1, 1, 1, 2), 0.5)
    assert OPERATORS["npu_rotary_mul"](x, sines + 2**-12, sines).flatten().tolist() == [0, 1]


def test_grouped_matmul_takes_its_defaults_spelt_out():
    options = {"group_list": torch.tensor([1, 2]), "split_item": 2, "group_type": 0}
    x, weight = [torch.ones(2, 1)], [torch.tensor([[[2.0]], [[3.0]]])]
    (out,) = OPERATORS["npu_grouped_matmul"](
        x, weight, **options, group_list_type=None, output_dtype=torch.float32
    )
    assert out.flatten().tolist() == [2, 3]
    with pytest.raises(NotEmulated, match="output_dtype"):
        OPERATORS["npu_grouped_matmul"](x, weight, **options, output_dtype=torch.float16)


def test_re_routing_sorts_int8_tokens_and_their_scales_by_expert():
    tokens, counts = torch.arange(4, dtype=torch.int8)[:, None], torch.tensor([[1, 1], [2, 0]])
    moved, scales, _, totals = OPERATORS["npu_moe_re_routing"](
        tokens, counts, per_token_scales=tokens.float()
    )
    assert moved.tolist() == scales.tolist() == [[0], [2], [3], [1]]
    assert totals.tolist() == [3, 1]


def test_re_routing_has_no_gradient():
    tokens, scales = torch.ones(1, 2).bfloat16().requires_grad_(), torch.ones(1, requires_grad=True)
    results = OPERATORS["npu_moe_re_routing"](tokens, torch.tensor([[1]]), per_token_scales=scales)
    assert not any(result.requires_grad for result in results)


@pytest.mark.parametrize(
    ("width", "counts", "scales", "refusal"),
    [(0, [1, 1], 2, "size must be 1 to"), (1, [3, -1], 2, "negative"), (1, [1, 1], 3, "one scale")],
)
def test_re_routing_refuses(width, counts, scales, refusal):
    with pytest.raises(Refused, match=refusal):
        OPERATORS["npu_moe_re_routing"](
            torch.ones(2, width).bfloat16(), torch.tensor([counts]), per_token_scales=torch.ones(scales)
        )


def test_the_unpermute_gradient_refuses_int64_indices():
    places = torch.arange(2)
    with pytest.raises(Refused, match="must be int32"):
        OPERATORS["npu_moe_token_unpermute_with_routing_map_grad"](
            torch.ones(2, 1), places, places, None, None, None, False, [2, 1]
        )


def test_int8_tokens_are_not_called_a_mistake():
    with pytest.raises(NotEmulated, match="int8 tokens"):
        OPERATORS["npu_moe_token_permute"](torch.ones(1, 1, dtype=torch.int8), torch.tensor([0]))


def test_no_scale_algorithm_is_the_first():
    _, scales = OPERATORS["npu_dynamic_mx_quant"](
        torch.full((1, 32), 500.0), dst_type=torch.float8_e4m3fn, scale_alg=None
    )
    assert scales.tolist() == [[[127, 0]]]


def mx_product(scale_type, group_sizes):
    ones = torch.ones(1, 64).to(torch.float8_e4m3fn)
    twos = torch.full((1, 1, 2), 128, dtype=torch.uint8).view(scale_type)
    types = dict.fromkeys(("scale_dtype", "pertoken_scale_dtype"), FLOAT8_E8M0FNU)
    return OPERATORS["npu_quant_matmul"](
        ones, ones.T, twos, pertoken_scale=twos, output_dtype=torch.float32, group_sizes=group_sizes, **types
    )


@pytest.mark.parametrize("scale_type", [torch.uint8, torch.float8_e8m0fnu])
def test_mx_scales_are_read_as_bytes(scale_type):
    assert mx_product(scale_type, [1, 1, 32]).item() == 64 * 2 * 2


@pytest.mark.parametrize("group_sizes", [None, [0, 0, 32]])
def test_group_sizes_left_to_the_kernel_are_not_called_a_mistake(group_sizes):
    with pytest.raises(NotEmulated, match="must infer"):
        mx_product(torch.uint8, group_sizes)
