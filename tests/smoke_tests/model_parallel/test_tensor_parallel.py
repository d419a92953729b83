import pytest
from torch.distributed.tensor import Shard

pytestmark = pytest.mark.distributed(4)


@pytest.mark.parametrize("loss_parallel", [True, False], ids=["loss_parallel", "gathered_logits"])
def test_llama3(loss_parallel, layout, twins):
    pair = twins("llama3", layout(tp=4), disable_loss_parallel=not loss_parallel)
    pair.check_plan()
    attention = pair.model.layers["0"].attention
    assert (attention.wq.weight.placements, attention.wo.weight.placements) == ((Shard(0),), (Shard(1),))


def test_qwen3_with_grouped_queries(layout, twins):
    twins("qwen3", layout(dp_shard=2, tp=2)).check_plan()


@pytest.mark.parametrize("layer", ["attention_norm", "ffn_norm"])
def test_sequence_parallel_gives_each_norm_its_own_tokens(layer, layout, twins, rank, agree):
    pair = twins("llama3", layout(tp=4))
    seen = []
    for model in (pair.plain, pair.model):
        model.layers["1"].get_submodule(layer).register_forward_hook(lambda _, __, out: seen.append(out))
    pair.plain(pair.inputs)
    pair.check_plan()
    whole, part = seen
    agree(layer, part.to_local(), whole.chunk(4, dim=1)[rank])
