"""Holds each emulated operator against the real torch-npu: its schema, its meta kernel, and its kernel."""

import inspect
import sys

import pytest

from .stack import DEVICE, needs_npu  # isort: skip

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from titancheck.worker.npu import ANY_FLOAT, schema
from titancheck.worker.npu.operators import OPERATORS

from . import wheel
from .agreement import BFLOAT16, assert_agree
from .calls import PUBLISHED, examples, operator_of

EXAMPLES = list(examples())
NO_META_KERNEL = {"empty_with_swapped_memory"}
# These return indices, rounded values, fresh memory, or gradients that have tests of their own.
NO_GRADIENT = {
    "npu_moe_re_routing",  # torch-npu gives it no gradient
    "npu_lightning_indexer",
    "npu_dynamic_mx_quant",
    "npu_quant_matmul",
    "empty_with_swapped_memory",
    "npu_sparse_lightning_indexer_grad_kl_loss",
    "npu_moe_token_unpermute_with_routing_map_grad",
}


@pytest.fixture(scope="module")
def schemas():
    return schema.schemas(wheel.find())


@pytest.fixture(scope="module")
def meta_kernels():
    return wheel.meta_kernels(wheel.find())


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setenv(ANY_FLOAT, "1")
    return examples(torch.float64)


def spread(name, arguments):
    """Positional and keyword arguments, as the dispatcher would pass them."""
    call = inspect.signature(OPERATORS[name]).bind(**arguments)
    call.apply_defaults()
    return call.args, call.kwargs


def floats_in(arguments):
    return [x for x in tree_leaves(arguments) if torch.is_tensor(x) and x.is_floating_point()]


def test_every_operator_has_an_example():
    assert {operator_of(example) for example in EXAMPLES} == set(OPERATORS)


@pytest.mark.parametrize("name", OPERATORS)
def test_arguments_match_the_schema(schemas, name):
    result = OPERATORS[name](**examples()[name])
    assert (len(result) if isinstance(result, tuple) else 1) == schema.hold(OPERATORS[name], schemas)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bfloat16", "float16"])
@pytest.mark.parametrize("example", [e for e in EXAMPLES if e not in NO_META_KERNEL])
def test_results_match_the_meta_kernel(meta_kernels, example, dtype):
    (kernels, numbers), name = meta_kernels, operator_of(example)
    args, kwargs = call = spread(name, examples(dtype)[example])
    found = OPERATORS[name](*args, **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), call)
    expected = kernels[name](*args, **tree_map_only(torch.dtype, numbers.get, kwargs))

    def outline(result):
        return tree_map_only(torch.Tensor, lambda x: f"{x.dtype} {list(x.shape)}", result)

    assert outline(found) == outline(expected)


def test_only_the_listed_operators_lack_a_meta_kernel(meta_kernels):
    assert set(OPERATORS) - set(meta_kernels[0]) == NO_META_KERNEL


@pytest.mark.parametrize("example", [e for e in EXAMPLES if operator_of(e) not in NO_GRADIENT])
def test_gradients_match_finite_differences(exact, example):
    arguments = exact[example]

    def first_result(*inputs):
        given = dict(zip(map(id, floats_in(arguments)), inputs, strict=True))
        call = tree_map_only(torch.Tensor, lambda x: given.get(id(x), x), arguments)
        return tree_leaves(OPERATORS[operator_of(example)](**call))[0]

    inputs = [x.clone().requires_grad_() for x in floats_in(arguments)]
    assert torch.autograd.gradcheck(first_result, inputs, fast_mode=True)


def test_the_indexer_gradients_match_finite_differences_of_its_loss(exact):
    name = "npu_sparse_lightning_indexer_grad_kl_loss"
    arguments, step = exact[name], 1e-6
    *gradients, loss = OPERATORS[name](**arguments)
    assert loss > 0
    for key, gradient in zip(("query_index", "key_index", "weights"), gradients, strict=True):
        nudge = step * torch.randn(gradient.shape, dtype=torch.float64, generator=torch.manual_seed(0))
        up, down = (OPERATORS[name](**arguments | {key: arguments[key] + d})[3] for d in (nudge, -nudge))
        assert float(up - down) / 2 == pytest.approx(float((gradient * nudge).sum()), rel=1e-5, abs=0)


@pytest.mark.parametrize("tokens", [6, 3])
def test_the_unpermute_gradient_is_that_of_unpermute(exact, tokens):
    forward, backward = (
        "_npu_moe_token_unpermute_with_routing_map",
        "npu_moe_token_unpermute_with_routing_map_grad",
    )
    shape = {"restore_shape": [tokens, 4]}
    rows, upstream = (
        exact[forward]["permuted_tokens"].requires_grad_(),
        exact[backward]["unpermuted_tokens_grad"][:tokens],
    )
    OPERATORS[forward](**exact[forward] | shape)[0].backward(upstream)
    found, _ = OPERATORS[backward](**exact[backward] | shape | {"unpermuted_tokens_grad": upstream})
    assert torch.equal(found, rows.grad)


def outcome(operator, name, arguments, device):
    """Results and gradients by position. Types, and integers exactly, are compared through the names."""
    arguments = tree_map_only(torch.Tensor, lambda x: x.detach().to(device), arguments)
    inputs = [] if name in NO_GRADIENT or name.startswith("_") else floats_in(arguments)
    for tensor in inputs:
        tensor.requires_grad_()
    args, kwargs = spread(name, arguments)
    results = [x for x in tree_leaves(operator(*args, **kwargs)) if torch.is_tensor(x) and x.numel()]
    if name.startswith("_"):
        results = results[:1]  # the others are scratch space for its gradient
    if inputs:
        gradients = torch.autograd.grad(results[0], inputs, results[0].detach().flip(-1), allow_unused=True)
        results += [gradient for gradient in gradients if gradient is not None]
    if name == "npu_lightning_indexer":  # a set of keys: their order is not promised
        results = [x.cpu().float().nan_to_num(neginf=0).sort().values.to(x.dtype) for x in results]
    return {
        f"{i} {x.dtype} {'' if x.is_floating_point() else x.tolist()}": x.detach().cpu().float()
        for i, x in enumerate(results)
    }


@needs_npu("this compares the real operator with its emulation")
@pytest.mark.parametrize("name", sorted(set(OPERATORS) - NO_META_KERNEL))
def test_the_real_operator_agrees(name):
    if "quant" in name and not any(n in torch.npu.get_device_name() for n in ("Ascend950", "Ascend910_95")):
        pytest.skip("needs an Ascend 950")
    for example, arguments in examples(sizes=PUBLISHED).items():
        if operator_of(example) == name:
            real = outcome(getattr(sys.modules["torch_npu"], name), name, arguments, DEVICE)
            assert_agree(outcome(OPERATORS[name], name, arguments, "cpu"), real, BFLOAT16)


@pytest.mark.parametrize("example", [e for e in EXAMPLES if e not in NO_META_KERNEL and "quant" not in e])
def test_bfloat16_stays_close_to_float64(monkeypatch, example):
    """Also keeps the comparison above in working order where there is no NPU."""
    name, arguments = operator_of(example), examples()[example]
    found = outcome(OPERATORS[name], name, arguments, "cpu")
    monkeypatch.setenv(ANY_FLOAT, "1")
    wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)
    expected = outcome(OPERATORS[name], name, wide, "cpu")
    assert_agree(dict(enumerate(found.values())), dict(enumerate(expected.values())), BFLOAT16)
