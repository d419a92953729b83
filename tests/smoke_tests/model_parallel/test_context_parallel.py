import pytest
import torch
from torchtitan.models.attention import ScaledDotProductAttentionWrapper
from torchtitan.models.deepseek_v3.infra import parallelize as deepseek_plan

pytestmark = pytest.mark.distributed(4)


@pytest.fixture
def ring(device):
    if device.type != "cpu":
        pytest.skip(
            "a device's ring attention takes no float32: the core suite's llama3_cp runs it in bfloat16"
        )


@pytest.mark.parametrize("balancer", ["headtail", None], ids=["headtail", "in_order"])
@pytest.mark.parametrize("model", ["llama3", "qwen3", "deepseek_v3"])
def test_ring(model, balancer, ring, layout, twins):
    twins(model, layout(cp=4), context_parallel_load_balancer=balancer).check_plan()


@pytest.mark.parametrize("other", ["dp_shard", "dp_replicate", "tp"])
def test_ring_beside_another_degree(other, ring, layout, twins):
    twins("llama3", layout(cp=2, **{other: 2}), context_parallel_load_balancer="headtail").check_plan()


@pytest.fixture
def ulysses(npu_stack, monkeypatch):
    """The stack's Ulysses module. Its plan patches a class and a module for good, which this undoes."""
    from torchtitan_npu.distributed.context_parallel import ulysses_cp

    for owner, name in [
        (ScaledDotProductAttentionWrapper, "forward"),
        (deepseek_plan, "apply_cp_to_attention_module"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(ScaledDotProductAttentionWrapper, "cp_mesh", None, raising=False)
    return ulysses_cp


def test_ulysses_trades_tokens_for_heads(ulysses, mesh, rank, device):
    whole = torch.arange(2 * 4 * 8 * 3.0, device=device).view(2, 4, 8, 3)
    tokens = whole.chunk(4, dim=2)[rank].clone().requires_grad_()
    heads = ulysses.all_to_all(tokens, mesh, scatter_dim=1, gather_dim=2)
    heads.square().sum().backward()
    assert torch.equal(heads, whole.chunk(4, dim=1)[rank])
    assert torch.equal(tokens.grad, 2 * tokens)


@pytest.mark.parametrize("degrees", [{"cp": 4}, {"dp_shard": 2, "cp": 2}], ids=["cp", "fsdp+cp"])
def test_ulysses(degrees, ulysses, layout, twins):
    twins("deepseek_v3", layout(**degrees), enable_custom_context_parallel=True).check_plan()
    assert ScaledDotProductAttentionWrapper.cp_mesh.size() == degrees["cp"]
