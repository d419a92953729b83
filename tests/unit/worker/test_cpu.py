"""The cpu backend's stand-ins, against torch's own. None is installed: that would outlast the test."""

import contextlib
import importlib
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from titancheck.worker.cpu import adam, attention, experts, imports, memory, precision, stand_ins


def tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs) for out in (found, expected))
    )


def test_flex_attention_applies_the_mask_and_the_score_function():
    inputs = tensors((2, 4, 8, 3), (2, 2, 8, 3), (2, 2, 8, 5))
    mask = create_block_mask(
        lambda b, h, q, kv: (kv <= q) & (kv >= b * (q // 4) * 4), 2, None, 8, 8, "cpu", 2
    )
    found = attention.flex_attention(*inputs, lambda s, b, h, q, kv: s + 0.25 * h * kv, mask, enable_gqa=True)
    allowed = torch.ones(2, 1, 8, 8).tril().bool()
    allowed[1, :, 4:, :4] = False
    bias = (0.25 * torch.arange(4.0)[:, None, None] * torch.arange(8.0)).double().where(allowed, -torch.inf)
    expected = F.scaled_dot_product_attention(*inputs, bias, enable_gqa=True)
    assert_same_values_and_gradients(found, expected, inputs)
    assert "flex_attention" in stand_ins


def test_flex_attention_skips_the_blocks_that_the_mask_does_not_list():
    query, key, value = tensors(*[(1, 1, 4, 3)] * 3)
    counts, blocks = torch.tensor([[[1, 0]]]).int(), torch.tensor([[[[1, 0], [0, 1]]]]).int()
    out = attention.flex_attention(
        query, key, value, block_mask=BlockMask.from_kv_blocks(counts, blocks, BLOCK_SIZE=2)
    )
    expected = F.scaled_dot_product_attention(query[:, :, :2], key[:, :, 2:], value[:, :, 2:])
    torch.testing.assert_close(out, F.pad(expected, (0, 0, 0, 2)))


def test_varlen_attention_keeps_documents_apart():
    inputs = tensors(*[(7, 2, 3)] * 3)
    bounds = torch.tensor([0, 3, 7])
    found = attention.varlen_attn(*inputs, bounds, bounds, 4, 4, window_size=(-1, 0))
    allowed = torch.block_diag(torch.ones(3, 3), torch.ones(4, 4)).tril().bool()
    expected = F.scaled_dot_product_attention(*(t.transpose(0, 1) for t in inputs), allowed).transpose(0, 1)
    assert_same_values_and_gradients(found, expected, inputs)


def test_unequal_heads_are_refused_as_on_a_device():
    with pytest.raises(ValueError, match="enable_gqa"):
        attention.flex_attention(*tensors((1, 4, 2, 3), (1, 2, 2, 3), (1, 2, 2, 3)))


def test_integers_are_counted():
    counts = experts.histc(torch.tensor([3, 0, 3, 1]), bins=4, min=0, max=4)
    assert (counts.tolist(), counts.dtype) == ([1, 1, 0, 2], torch.int64)


def test_a_16_bit_product_is_rounded_once():
    left, right = (one.detach().bfloat16() for one in tensors((4, 512), (512, 3)))
    assert torch.equal(precision._product(torch.mm, left, right), (left.float() @ right.float()).bfloat16())


def test_the_gradients_of_16_bit_attention_are_rounded_once(monkeypatch):
    inputs = [one.detach().bfloat16().requires_grad_() for one in tensors(*[(1, 2, 32, 8)] * 3)]
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, True)
    wide = [one.detach().float() for one in (out, *inputs, out)]
    exact = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(*wide, lse, 0.0, True)
    with torch.library._scoped_library("aten", "IMPL") as kernels, warnings.catch_warnings(action="ignore"):
        monkeypatch.setattr(precision, "_kernels", kernels)
        precision._widen_attention_backward()
        found = torch.autograd.grad(out, inputs, out.detach())
    assert all(map(torch.equal, found, (one.bfloat16() for one in exact)))


def test_fused_adam_follows_a_transposed_gradient(monkeypatch):
    weight, gradient = tensors((2, 3), (3, 2))
    weight.grad, before = gradient.detach().T, weight.detach().clone()
    with torch.library._scoped_library("aten", "IMPL") as kernels:
        monkeypatch.setattr(adam, "_kernels", kernels)
        adam.install()
        torch.optim.Adam([weight], fused=True).step()
    assert torch.equal((before - weight).sign(), weight.grad.sign())


def test_a_product_into_float32_is_not_rounded_and_takes_what_a_device_takes():
    left, right = (one.detach().bfloat16() for one in tensors((4, 512), (512, 3)))
    total = torch.ones(4, 3)
    precision._product_into(torch.addmm, total, left, right, torch.float32, out=total)
    assert torch.equal(total, torch.addmm(torch.ones(4, 3), left.float(), right.float()))
    with pytest.raises(RuntimeError, match="out_dtype"):
        precision._product_into(torch.mm, left.float(), right.float(), torch.bfloat16)


def test_only_an_npu_multiplies_different_types(monkeypatch):
    mixed = torch.ones(2, 2), torch.ones(2, 2).bfloat16()
    with pytest.raises(RuntimeError):
        precision._product(torch.mm, *mixed)
    monkeypatch.setattr(precision, "promotes", True)
    assert precision._product(torch.mm, *mixed).dtype == torch.float32


def test_autocast_to_float32_widens_a_router(monkeypatch):
    monkeypatch.setattr(torch.autocast, "__init__", torch.autocast.__init__)
    precision._allow_autocast_to_float32()
    with torch.autocast(device_type="cpu", dtype=torch.float32):
        assert F.linear(*[torch.ones(2, 2).bfloat16()] * 2).dtype == torch.float32


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("join", [torch.cat, torch.stack])
def test_autocast_to_float32_widens_nothing_that_is_joined(monkeypatch, join):
    monkeypatch.setattr(torch.autocast, "__init__", torch.autocast.__init__)
    precision._allow_autocast_to_float32()
    halves = [torch.ones(2).bfloat16()] * 2
    with torch.library._scoped_library("aten", "IMPL") as kernels, torch.autocast("cpu", torch.float32):
        assert join(halves).dtype == torch.float32
        monkeypatch.setattr(precision, "_kernels", kernels)
        precision._keep_types_when_joining()
        assert join(halves).dtype == torch.bfloat16


def test_pinning_copies_once():
    plain = torch.ones(4)
    pinned = memory._pin_memory(plain)
    assert pinned.data_ptr() != plain.data_ptr()
    assert memory._pin_memory(pinned.view(2, 2)).data_ptr() == pinned.data_ptr()


def test_a_hook_surrounds_the_import_of_matching_modules_only(tmp_path, monkeypatch):
    for name in ("hooked_module", "other_module"):
        (tmp_path / f"{name}.py").write_text("ready = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []

    @contextlib.contextmanager
    def watch(module):
        seen.append(hasattr(module, "ready"))
        yield
        seen.append(module.ready)

    imports.around_import("hooked_*", watch)
    for name in ("hooked_module", "other_module"):
        importlib.import_module(name)
        del sys.modules[name]
    assert seen == [False, True]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("hooked_but_absent")
