"""Each converter against the path that it replaces, forward and backward, from shared weights."""

import functools
import pkgutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from .stack import DEVICE, EMULATED, needs_npu  # isort: skip

import torch
import torchtitan_npu.models
from torch.utils._python_dispatch import TorchDispatchMode
from torchtitan.config import ConfigManager
from torchtitan.protocols.model_converter import _registry_model_converter_cls
from torchtitan_npu.converters import registry
from torchtitan_npu.models.common.dsa_indexer_loss import DSAIndexerLossLoggingHelper

from titancheck.worker.npu import ANY_FLOAT
from titancheck.worker.protocol import Source
from titancheck.worker.titan.config.resolving import Resolution

from .agreement import BFLOAT16, FLOAT32, assert_agree
from .models import BATCH, EXPERTS, FAMILIES, LENGTH, build, convert, measure, noise, tokens

pytestmark = pytest.mark.usefixtures("operators")

# The operators that each converter must call.
OPERATORS = {
    "npu_rms_norm": {"npu_rms_norm"},
    "npu_rope": {"npu_rotary_mul"},
    "npu_gmm": {"npu_grouped_matmul", "npu_swiglu"},
    "npu_permute": {"npu_moe_token_permute", "npu_moe_token_unpermute"},
    "npu_dsa": {
        "npu_lightning_indexer",
        "npu_sparse_flash_attention",
        "npu_sparse_lightning_indexer_grad_kl_loss",
    },
    "npu_fusion_attention": {"npu_fusion_attention"},
    "quantize.linear.mx": {"npu_dynamic_mx_quant", "npu_quant_matmul"},
    # These bring kernels of their own.
    "npu_mhc_pre": set(),
    "npu_mhc_post": set(),
    "deepseek_v4_sfa": set(),
    "npu_bypass_triton_codegen": set(),
    "quantize.grouped_mm.mx": set(),
}
DEEPSEEK = [family for family in FAMILIES if family.startswith("deepseek")]
TRITON = needs_npu("its kernels are written for triton-ascend")
ASCEND_950 = pytest.mark.skipif(
    not any(name in torch.npu.get_device_name() for name in ("Ascend950", "Ascend910_95")),
    reason="needs an Ascend 950",
)


def converts(*converters):
    """Declares what a test covers, for the test of coverage."""

    def declare(test):
        COVERED.update(converters)
        return test

    return declare


COVERED = set()


@pytest.fixture
def compare(operators, record_property):
    """Measures a model, converts it, and measures again."""

    def run(family, converters, probe, tolerance=FLOAT32, overrides=(), **changes):
        record_property("converters", list(converters))
        model = build(family, **changes)
        expected = probe(model)
        assert not operators, f"the reference itself calls {sorted(operators)}"
        found = probe(convert(model, family, converters, *overrides))
        silent = set().union(*(OPERATORS[name] for name in converters)) - set(operators)
        assert not silent, f"{', '.join(converters)} never called {sorted(silent)}"
        assert_agree(found, expected, tolerance)

    return run


def whole(model):
    return measure(model, tokens(model))


def last_layer(model):
    return list(model.layers.values())[-1]


def hidden(model, dtype=torch.float32):
    return noise(BATCH, LENGTH, model.model_args.dim).to(dtype)


@converts("npu_rms_norm", "npu_rope")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("converter", ["npu_rms_norm", "npu_rope"])
def test_converter_for_every_family(compare, converter, family):
    compare(family, [converter], whole)


@pytest.mark.parametrize("family", ["llama3", "llama4", "qwen3", "deepseek_v3", "deepseek_v32"])
def test_rope_with_the_positions_of_a_context_parallel_rank(compare, family):
    positions = torch.arange(LENGTH, device=DEVICE)[None] * 2 + 1
    probe = lambda model: measure(model, tokens(model), positions=positions)  # noqa: E731
    compare(family, ["npu_rope"], probe, max_seq_len=2 * LENGTH)


@converts("npu_gmm")
@pytest.mark.parametrize("family", ["llama4", "qwen3_moe", *DEEPSEEK])
def test_gmm(compare, unrounded, family):
    compare(family, ["npu_gmm"], whole)


@converts("npu_permute")
@pytest.mark.parametrize("family", DEEPSEEK)
def test_permute(compare, unrounded, family):
    compare(family, ["npu_permute", "npu_gmm"], whole)


@pytest.mark.parametrize("converters", [["npu_gmm"], ["npu_permute", "npu_gmm"]], ids="+".join)
def test_experts_in_bfloat16(compare, converters):
    compare("deepseek_v3", converters, lambda model: measure(last_layer(model).moe, hidden(model)), BFLOAT16)


def test_experts_that_get_no_token(compare, unrounded):
    def probe(model):
        last_layer(model).moe.expert_bias[1:3] = -10
        return measure(last_layer(model).moe, hidden(model))

    compare("deepseek_v3", ["npu_permute", "npu_gmm"], probe)


@converts("npu_dsa")
@pytest.mark.parametrize("family", ["deepseek_v32", "deepseek_v32_mtp"])
@pytest.mark.skipif(not EMULATED, reason="the real operators take no float32: see the bfloat16 test")
def test_sparse_attention_with_every_other_converter(compare, unrounded, monkeypatch, family):
    monkeypatch.setenv(ANY_FLOAT, "1")

    def probe(model):
        DSAIndexerLossLoggingHelper.tracker.clear()
        return whole(model) | {"logged indexer loss": DSAIndexerLossLoggingHelper.tracker["values"].cpu()}

    compare(family, ["npu_dsa", "npu_rms_norm", "npu_rope", "npu_permute", "npu_gmm"], probe)


def test_sparse_attention_in_bfloat16(compare):
    def probe(model):
        attention = last_layer(model).attention.bfloat16()
        return measure(attention, hidden(model, torch.bfloat16), model.freqs_cis, None, 1)

    compare("deepseek_v32", ["npu_dsa"], probe, BFLOAT16)


@converts("npu_fusion_attention")
@pytest.mark.parametrize("scale", [None, 0.1])
def test_fusion_attention(compare, scale):
    """Called directly, because the model cannot call it: see test_defects.py."""
    inputs = [noise(BATCH, 4, LENGTH, 16, seed=seed) for seed in range(3)]
    probe = lambda model: measure(last_layer(model).attention.inner_attention, *inputs, scale=scale)  # noqa: E731
    compare("llama3", ["npu_fusion_attention"], probe)


@converts("quantize.linear.mx")
@ASCEND_950
@pytest.mark.parametrize("recipe", ["mxfp8", pytest.param("hif8", marks=needs_npu("torch has no HiFloat8"))])
def test_quantised_linear_layers(compare, monkeypatch, recipe):
    if recipe == "hif8":
        monkeypatch.setitem(OPERATORS, "quantize.linear.mx", {"npu_quant_matmul"})

    def probe(model):
        return measure(last_layer(model).feed_forward.w1.bfloat16(), hidden(model, torch.bfloat16))

    # Three bits of mantissa leave each factor about 2.7% off, and a product of two 3.8%.
    compare("llama3", ["quantize.linear.mx"], probe, 0.06, [f"--quantize.linear.mx.recipe_name={recipe}"])


@converts("quantize.grouped_mm.mx")
@ASCEND_950
def test_quantised_experts(compare, known_defect):
    with known_defect("npu-quantised-experts-never-applied"):
        compare(
            "deepseek_v3",
            ["npu_gmm", "quantize.grouped_mm.mx"],
            lambda model: measure(last_layer(model).moe, hidden(model)),
            0.15,
            ["--quantize.grouped_mm.mx.recipe_name=mxfp8", "--quantize.grouped_mm.mx.fqns=experts"],
            moe_args=replace(EXPERTS, num_shared_experts=0),
        )


@converts("npu_mhc_pre", "npu_mhc_post")
@TRITON
@pytest.mark.parametrize("converter", ["npu_mhc_pre", "npu_mhc_post"])
def test_hyper_connections(compare, converter):
    compare("deepseek_v4", [converter], whole, BFLOAT16)


@converts("deepseek_v4_sfa")
@needs_npu("it compiles C++ bindings against CANN")
@pytest.mark.skipif(
    not EMULATED and not any(Path(*sys.modules["torchtitan_npu"].__path__).rglob("binding.cpp")),
    reason="needs binding.cpp, which the published wheel lacks: install torchtitan-npu from a checkout",
)
def test_deepseek_v4_sparse_attention(compare):
    def probe(model):
        inner = last_layer(model).attention.inner_attention
        inner.use_sfa = inner.sparse_attn.forward.__name__ != "forward"  # the trainer sets it from the job
        args, half = model.model_args, functools.partial(torch.Tensor.to, dtype=torch.bfloat16)
        shapes = [
            (LENGTH, args.n_heads, args.head_dim),
            (LENGTH, args.head_dim),
            (LENGTH // 4, args.head_dim),
        ]
        shapes += [(LENGTH, args.index_n_heads, args.index_head_dim), (LENGTH // 4, args.index_head_dim)]
        shapes += [(LENGTH, args.index_n_heads)]
        inputs = [half(noise(BATCH, *shape, seed=seed) / 4) for seed, shape in enumerate(shapes)]
        with inner.register_forward_hook(lambda module, inputs, outputs: outputs[0]):
            return measure(inner, *inputs, LENGTH)

    compare("deepseek_v4", ["deepseek_v4_sfa"], probe, BFLOAT16)


@pytest.mark.parametrize("converter", ["npu_mhc_pre", "npu_mhc_post"])
def test_converters_with_kernels_of_their_own_find_their_targets(converter):
    convert(build("deepseek_v4"), "deepseek_v4", [converter])


@pytest.mark.parametrize(
    ("family", "converter", "overrides"),
    [
        ("qwen3", "npu_fusion_attention", []),
        ("deepseek_v3", "npu_dsa", []),
        ("deepseek_v32", "deepseek_v4_sfa", []),
        ("deepseek_v32", "npu_dsa", ["--activation_checkpoint.mode=selective"]),
    ],
)
def test_an_unsupported_mix_is_refused(family, converter, overrides):
    with pytest.raises(ValueError, match="NOT compatible"):
        convert(build(family), family, [converter], *overrides)


def test_a_converter_that_replaces_nothing_fails_the_comparison(compare, monkeypatch):
    monkeypatch.setattr(registry.get("npu_rope").patch_cls, "apply", classmethod(lambda *args: 1))
    with pytest.raises(AssertionError, match="npu_rope replaced nothing"):
        compare("llama3", ["npu_rope"], whole)


def test_a_converter_whose_operator_is_never_called_fails_the_comparison(compare, unrounded):
    with pytest.raises(AssertionError, match=r"never called \['npu_grouped_matmul'"):
        compare("llama3", ["npu_gmm"], whole)  # it patches the experts' class, and llama3 has no experts


def test_every_converter_is_covered():
    from .test_training import generate_smoke_tests

    trained = {
        name for case in generate_smoke_tests() for name in OPERATORS if name in str(case.override_args)
    }
    registered = {
        name
        for name, converter in _registry_model_converter_cls.items()
        if converter.convert.__module__.startswith("torchtitan_npu")
    }
    assert registered == COVERED | trained == set(OPERATORS)


def test_every_model_family_is_covered():
    folders = {entry.name for entry in pkgutil.iter_modules(torchtitan_npu.models.__path__)} - {"common"}
    assert folders and folders <= {name for name, _ in FAMILIES.values()}


class NoComplexIndexing(TorchDispatchMode):
    """As on an NPU."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        indexes = any(word in str(operator) for word in ("aten.index", "aten.gather"))
        assert not (indexes and args[0].is_complex()), f"{operator} of a complex tensor"
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("samples", [1, BATCH])
@pytest.mark.parametrize("family", ["llama3", "llama4", "deepseek_v3", "deepseek_v32", "qwen3"])
def test_the_unconverted_models_index_no_complex_tensor(family, samples):
    model = build(family)
    with NoComplexIndexing():
        assert measure(model, tokens(model), positions=torch.arange(LENGTH, device=DEVICE).repeat(samples, 1))


def test_on_a_real_npu_a_tiny_model_gets_as_many_tokens_as_its_indexer_picks(monkeypatch):
    def length(model):
        argv = (f"--model.name={model}", "--model.flavor=tiny", "--training.seq_len=64")
        return Resolution(ConfigManager().parse_args, Source(argv), "").settings["training.seq_len"]

    monkeypatch.setattr(sys.modules["torch_npu"], "EMULATED", False, raising=False)
    assert (length("deepseek_v32"), length("llama3")) == (2048, 64)
    monkeypatch.setattr(sys.modules["torch_npu"], "EMULATED", True)
    assert length("deepseek_v32") == 64
