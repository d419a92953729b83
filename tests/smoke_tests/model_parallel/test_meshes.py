import pytest
import torch
import torch.distributed as dist
from torchtitan.distributed import ParallelDims
from torchtitan.distributed.utils import clip_grad_norm_, dist_sum

ONES = dict.fromkeys(["dp_replicate", "dp_shard", "cp", "tp", "pp", "ep", "etp"], 1)


def test_sharding_takes_the_ranks_that_are_left():
    assert ParallelDims(**(ONES | {"dp_shard": -1, "tp": 2, "pp": 2, "cp": 2}), world_size=24).dp_shard == 3


@pytest.mark.parametrize("degrees", [{"tp": 3}, {"dp_shard": 2}, {"tp": 4, "ep": 2, "etp": 2}], ids=str)
def test_degrees_that_do_not_fit_are_refused(degrees):
    with pytest.raises((AssertionError, ValueError)):
        ParallelDims(**(ONES | degrees), world_size=4)


NEIGHBOURS, STRIDED, ALL = [[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 1, 2, 3]]


@pytest.mark.distributed(4)
@pytest.mark.parametrize(
    ("degrees", "groups"),
    [
        ({"dp_shard": 2, "tp": 2}, {"tp": NEIGHBOURS, "fsdp": STRIDED, "batch": STRIDED, "loss": STRIDED}),
        ({"dp_shard": 2, "cp": 2}, {"cp": NEIGHBOURS, "batch": STRIDED, "fsdp": ALL, "loss": ALL}),
        ({"pp": 2, "dp_shard": 2}, {"pp": STRIDED, "fsdp": NEIGHBOURS, "loss": NEIGHBOURS}),
        ({"dp_replicate": 2, "dp_shard": 2}, {"dp_replicate": STRIDED, "fsdp": NEIGHBOURS, "batch": ALL}),
        ({"dp_shard": 4, "ep": 2}, {"ep": NEIGHBOURS, "efsdp": STRIDED}),
        ({"dp_shard": 2, "tp": 2, "ep": 2, "etp": 2}, {"etp": NEIGHBOURS, "ep": STRIDED}),
    ],
    ids=["fsdp+tp", "fsdp+cp", "pp+fsdp", "hsdp", "ep", "ep+etp"],
)
def test_each_mesh_reduces_over_the_right_ranks(degrees, groups, layout, rank, device):
    dims = layout(**degrees)
    found = {name: dist_sum(torch.tensor(2.0**rank, device=device), dims.get_mesh(name)) for name in groups}
    own = {name: next(group for group in split if rank in group) for name, split in groups.items()}
    assert found == {name: sum(2**member for member in group) for name, group in own.items()}


@pytest.mark.distributed(4)
@pytest.mark.parametrize(
    ("model", "degrees"),
    [
        ("llama3", {"dp_shard": 4}),
        ("llama3", {"dp_replicate": 2, "dp_shard": 2}),
        ("llama3", {"dp_shard": 2, "tp": 2}),
        ("deepseek_v3", {"dp_shard": 4, "ep": 2}),
    ],
    ids=["fsdp", "hsdp", "fsdp+tp", "fsdp+ep"],
)
def test_the_gradient_norm_counts_every_shard_once(model, degrees, layout, twins, agree):
    pair = twins(model, layout(**degrees))
    pair.check_plan()
    norm = clip_grad_norm_(list(pair.model.parameters()), 1.0, foreach=True, ep_enabled=pair.dims.ep_enabled)
    agree("the norm", norm, torch.cat([weight.grad.flatten() for weight in pair.plain.parameters()]).norm())


@pytest.mark.distributed(dp=2, tp=2)
def test_a_mesh_of_two_dimensions_carries_collectives(mesh, rank, device):
    gathered = [torch.zeros(1, device=device) for _ in range(2)]
    dist.all_gather(gathered, torch.full((1,), float(rank), device=device), group=mesh["dp"].get_group())
    assert torch.cat(gathered).tolist() == STRIDED[rank % 2]
