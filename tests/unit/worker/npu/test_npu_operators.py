"""Values worked out by hand or by torch's own layers. The features suite holds the rest against torch-npu."""

import sys
from types import ModuleType

import pytest
import torch

from titancheck.worker import npu
from titancheck.worker.npu import standin
from titancheck.worker.npu.operators import OPERATORS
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
