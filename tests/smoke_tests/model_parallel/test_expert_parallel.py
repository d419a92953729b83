import pytest
import torch
from torch.distributed.tensor.parallel import parallelize_module
from torchtitan.distributed.expert_parallel import ExpertParallel
from torchtitan.models.moe import utils as moe_utils

from titancheck.checks.defects import no_longer_shows

EXPERTS = 8


def test_padding_groups_tokens_by_expert_and_can_be_undone(device):
    counts = torch.tensor([2, 0, 1, 3], device=device)  # two ranks' tokens for two experts
    tokens = torch.arange(1.0, 7.0, device=device)[:, None]
    shape, padded, indices, sizes = moe_utils._permute(tokens, counts, 2, 2)
    groups = padded[: sizes.sum(), 0].split(sizes.tolist())
    assert [group[group > 0].tolist() for group in groups] == [[1, 2, 3], [4, 5, 6]]
    assert torch.equal(moe_utils._unpermute(padded, shape, indices), tokens)


class Scalers(torch.nn.Module):
    """Expert e multiplies by e + 1, so the result tells where each token went."""

    def __init__(self):
        super().__init__()
        self.factors = torch.nn.Parameter(torch.arange(1.0, EXPERTS + 1))

    def forward(self, tokens, counts):
        factors = self.factors.to_local().repeat_interleave(counts.long())
        return tokens * torch.nn.functional.pad(factors, (0, len(tokens) - len(factors)))[:, None]


@pytest.mark.distributed(4)
@pytest.mark.parametrize(
    "routing",
    [
        [[2] * EXPERTS] * 4,
        [[(3 * rank + 5 * expert) % 7 for expert in range(EXPERTS)] for rank in range(4)],
        [[0, 0, 0, 0, 0, 9, 0, 0]] * 4,
    ],
    ids=["even", "uneven", "all_to_one_expert"],
)
def test_dispatch_and_combine(routing, layout, rank, device):
    experts = parallelize_module(
        Scalers().to(device), layout(dp_shard=4, ep=4).get_mesh("ep"), ExpertParallel()
    )
    counts = torch.tensor(routing, device=device)
    sent = [
        (100.0 * sender + torch.arange(row.sum(), device=device))[:, None]
        for sender, row in enumerate(counts)
    ]
    tokens = sent[rank].clone().requires_grad_()
    out = experts(tokens, counts[rank])
    out.sum().backward()
    factor_gradients = experts.factors.grad.full_tensor()

    factors = torch.arange(1.0, EXPERTS + 1, device=device).repeat_interleave(counts[rank])[:, None]
    assert torch.equal(out, tokens * factors)
    assert torch.equal(tokens.grad, factors)
    received = [[part.sum() for part in own.split(row)] for own, row in zip(sent, routing, strict=True)]
    assert torch.equal(factor_gradients, torch.tensor(received, device=device).sum(0))


@pytest.mark.distributed(4)
@pytest.mark.parametrize("score_first", [True, False], ids=["score_before", "score_after"])
@pytest.mark.parametrize(
    "degrees",
    [
        {"dp_shard": 4, "ep": 4},
        {"dp_shard": 2, "cp": 2, "ep": 2},
        {"dp_shard": 2, "tp": 2},
        {"dp_shard": 2, "tp": 2, "ep": 4},
        {"dp_shard": 2, "tp": 2, "ep": 2, "etp": 2},
    ],
    ids=["ep", "cp+ep", "tp", "tp+ep", "tp+ep+etp"],
)
def test_deepseek_v3(degrees, score_first, layout, twins, stack, listed):
    if stack.uses_npu and "etp" in degrees:
        pytest.skip("torchtitan-npu refuses expert tensor parallelism")
    dims = layout(**degrees)
    faults = twins("deepseek_v3", dims, moe={"score_before_experts": score_first}).faults_of_plan()
    defect = listed(expected_defect(stack, dims, score_first))
    if defect is None:
        assert not faults, "\n".join(f"{name}: {text}" for name, text in faults.items())
        return
    assert faults, no_longer_shows(defect)
    # A fault spreads backwards from where it arises, so only the last layer tells which one it is.
    origin = ["logits"] if "logits" in faults else [name for name in faults if "layers.1.moe." in name]
    assert [name.endswith(defect.signature["wrong"]) for name in origin] == [True], faults
    pytest.xfail(str(defect))


def expected_defect(stack, dims, score_first):
    if not dims.tp_enabled:
        return None
    if stack.uses_npu:
        return None if dims.ep_enabled else "npu-experts-wrong-under-tp-alone"
    scores_are_partial = not score_first or (dims.ep_enabled and not dims.etp_enabled)
    return "router-gradient-not-summed-under-tp" if scores_are_partial else None
