"""Faults of torchtitan-npu. Each test asserts the right behaviour, then how the stack departs from it."""

from dataclasses import replace

import pytest

from .stack import DEVICE  # isort: skip

import torch
from torchtitan.distributed.activation_checkpoint import apply_ac
from torchtitan_npu.models.common.dsa_indexer_loss import DSAIndexerLossLoggingHelper
from torchtitan_npu.models.deepseek_v32.infra.parallelize import _op_sac_save_list

from .agreement import assert_agree
from .models import BATCH, EXPERTS, LENGTH, build, convert, job, measure, noise, tokens

pytestmark = pytest.mark.usefixtures("operators")


def test_permute_with_scores_before_the_experts(known_defect, record_property, unrounded):
    record_property("converters", ["npu_permute", "npu_gmm"])
    experts = replace(EXPERTS, num_shared_experts=0)
    before, after = (
        build("deepseek_v3", moe_args=replace(experts, score_before_experts=flag)) for flag in (True, False)
    )
    x = noise(BATCH, LENGTH, 64)
    expected, scored_after = measure(before.layers["1"].moe, x), measure(after.layers["1"].moe, x)
    found = measure(convert(before, "deepseek_v3", ["npu_permute", "npu_gmm"]).layers["1"].moe, x)
    with known_defect("npu-permute-ignores-score-order", lambda _: assert_agree(found, scored_after)):
        assert_agree(found, expected)


@pytest.mark.parametrize("family", ["deepseek_v3", "deepseek_v32", "deepseek_v4"])
def test_permute_without_gmm(known_defect, record_property, family):
    record_property("converters", ["npu_permute"])
    model = build(family)
    expected = measure(model, tokens(model))
    with known_defect("npu-permute-needs-gmm"):
        assert_agree(measure(convert(model, family, ["npu_permute"]), tokens(model)), expected)


@pytest.mark.parametrize("family", ["llama3", "llama4", "deepseek_v3", "deepseek_v32", "qwen3"])
def test_rope_with_positions_for_each_sample(known_defect, record_property, family):
    record_property("converters", ["npu_rope"])
    # Attention sees only distances, so the second sample's positions are spread out, not merely shifted.
    positions = torch.arange(LENGTH, device=DEVICE) * torch.tensor([[1], [2]], device=DEVICE)
    model = build(family, max_seq_len=2 * LENGTH)
    expected = measure(model, tokens(model), positions=positions)
    first_only = measure(model, tokens(model), positions=positions[:1])
    convert(model, family, ["npu_rope"])

    def run():
        return measure(model, tokens(model), positions=positions)

    defect = "npu-rope-fails-on-batched-positions" if family == "qwen3" else "npu-rope-uses-first-sample"
    with known_defect(defect, lambda _: assert_agree(run(), first_only)):
        assert_agree(run(), expected)


def test_fusion_attention_in_llama3(known_defect, record_property):
    record_property("converters", ["npu_fusion_attention"])
    model = build("llama3")
    expected = measure(model, tokens(model))
    with known_defect("npu-fusion-attention-lacks-enable-gqa"):
        assert_agree(measure(convert(model, "llama3", ["npu_fusion_attention"]), tokens(model)), expected)


@pytest.mark.parametrize(
    "overrides",
    [
        ["mode=full"],
        ["mode=selective", "selective_ac_option=1"],
        ["mode=selective", "selective_ac_option=op"],
    ],
    ids=["full", "layer", "op"],
)
def test_logged_indexer_loss_under_activation_checkpointing(known_defect, overrides):
    def logged(model):
        DSAIndexerLossLoggingHelper.tracker.clear()
        gradients = list(measure(model, tokens(model)).values())
        return dict(enumerate(gradients)), {"loss": DSAIndexerLossLoggingHelper.tracker["values"].cpu()}

    model = build("deepseek_v32")
    gradients, expected = logged(model)
    config = job("deepseek_v32", *(f"--activation_checkpoint.{item}" for item in overrides))
    apply_ac(model, config.activation_checkpoint, op_sac_save_list=_op_sac_save_list)
    recomputed, found = logged(model)
    assert_agree(recomputed, gradients)  # training is unharmed

    def shows(signature):
        assert_agree(found, {"loss": expected["loss"] * signature["factor"]})

    with known_defect("indexer-loss-logged-twice", shows):
        assert_agree(found, expected)


def test_deepseek_v4_limits_swiglu_without_gmm(known_defect, record_property, unrounded):
    record_property("converters", ["npu_gmm"])
    model = build("deepseek_v4")
    experts = model.layers["1"].moe.experts

    def run():  # inputs large enough to reach the limit
        return measure(experts, 10 * noise(LENGTH, 64), torch.full((8,), LENGTH // 8, device=DEVICE))

    plain = run()
    convert(model, "deepseek_v4", ["npu_gmm"])

    def shows(_):
        experts.swiglu_limit = None
        assert_agree(plain, run())

    with known_defect("deepseek-v4-swiglu-limit-needs-gmm", shows):
        assert_agree(plain, run())
