"""The swap, virtual and Muon optimizers against torch's own, given the same weights and gradients."""

import copy

import pytest

from .stack import EMULATED  # isort: skip

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torchtitan.distributed import ParallelDims
from torchtitan.protocols.train_spec import get_train_spec
from torchtitan_npu.patches.optimizer.swap_optimizer import SwapOptimizersContainer

from .agreement import BFLOAT16, assert_agree
from .models import ONE_RANK, build, job, noise

pytestmark = pytest.mark.usefixtures("operators", "process_group")

FAMILY = "deepseek_v3"  # it has vectors, matrices and stacks of experts
STEPS = range(4)
LR, DECAY, MOMENTUM = 0.01, 0.1, 0.95
ADAM = {"lr": LR, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": DECAY}
SWAP = ["swap_optimizer"]
VIRTUAL = ["virtual_optimizer", "virtual_optimizer_size=all"]
MUON = ["name=Muon"]


@pytest.fixture(scope="module")
def process_group():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo" if EMULATED else "hccl", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


class Sharded(ParallelDims):
    """FSDP over one rank, so that weights are DTensors. Muon's swap insists on it."""

    fsdp_enabled = dp_shard_enabled = True

    def _mesh_exist(self, name, degree):
        return name == "fsdp" or super()._mesh_exist(name, degree)


def stack_optimizer(model, options, sharded=False):
    """Built as the trainer builds it, so that a patch which does not reach the model's spec shows."""
    config = job(FAMILY, *(f"--optimizer.{option}" for option in (f"lr={LR}", *options)))
    layout = (Sharded if sharded else ParallelDims)(**ONE_RANK)
    layout.build_mesh()
    if sharded:
        fully_shard(model, mesh=layout.get_mesh("fsdp"))
    optimizers = get_train_spec(FAMILY).build_optimizers_fn([model], config.optimizer, layout, None)
    if config.optimizer.name == "Muon":
        # With `unrounded`, this takes out bfloat16, whose noise the iterations amplify to several percent.
        optimizers.muon_optimizer.communication_dtype = torch.float32
    return optimizers


def train(parameters, optimizers, steps=STEPS):
    """How far each weight moves. Comparing the weights themselves would hide a wrong step."""
    start = {name: parameter.detach().clone() for name, parameter in parameters.items()}
    for step in steps:
        for index, parameter in enumerate(parameters.values()):
            parameter.grad = torch.zeros_like(parameter)
            local(parameter.grad).copy_(noise(*parameter.shape, seed=1000 * step + index))
        for optimizer in optimizers:
            optimizer.step()
    return {name: local(parameter.detach() - start[name]).cpu() for name, parameter in parameters.items()}


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def train_with(options, sharded=False):
    model = build(FAMILY)
    optimizer = stack_optimizer(model, options, sharded)
    return train(dict(model.named_parameters()), [optimizer]), optimizer


def train_with_torch(name):
    parameters = dict(build(FAMILY).named_parameters())
    return train(parameters, [getattr(torch.optim, name)(parameters.values(), **ADAM)])


@pytest.mark.parametrize("slices", [1, 16])
@pytest.mark.parametrize("name", ["AdamW", "Adam"])
def test_swap(name, slices):
    expected = train_with_torch(name)
    found, optimizer = train_with([*SWAP, f"name={name}", f"swap_optimizer_times={slices}"])
    assert isinstance(optimizer, SwapOptimizersContainer)
    states = optimizer.optimizers[0].state.values()
    assert {state["exp_avg"].untyped_storage().size() for state in states} == {0}, (
        "states stayed on the device"
    )
    assert_agree(found, expected)


@pytest.mark.parametrize("size", ["all", "0.0001"], ids=["all", "part"])
@pytest.mark.parametrize("name", ["AdamW", "Adam"])
def test_virtual(operators, name, size):
    expected = train_with_torch(name)
    found, _ = train_with(["virtual_optimizer", f"virtual_optimizer_size={size}", f"name={name}"])
    swapped, states = operators["empty_with_swapped_memory"], 2 * len(found)
    assert swapped == states if size == "all" else 0 < swapped < states
    assert_agree(found, expected)


class TorchMuon:
    """torch's Muon, which takes matrices only, on each matrix and each expert's slice of a stack."""

    def __init__(self, parameters, **options):
        self.parameters = parameters
        self.matrices = [matrix for p in parameters for matrix in p.detach().view(-1, *p.shape[-2:])]
        self.muon = torch.optim.Muon(self.matrices, momentum=MOMENTUM, **options)

    def step(self):
        gradients = [matrix for p in self.parameters for matrix in p.grad.view(-1, *p.shape[-2:])]
        for matrix, gradient in zip(self.matrices, gradients, strict=True):
            matrix.grad = gradient
        self.muon.step()


class OverweightedMuon(TorchMuon):
    """Nesterov's look-ahead with the gradient weighted 1, where a running average needs 1 - momentum."""

    def __init__(self, parameters, **options):
        super().__init__(parameters, **options | {"nesterov": False})
        self.muon.param_groups[0]["momentum"] = 0.0
        self.averages = [torch.zeros_like(p) for p in parameters]

    def step(self):
        for parameter, average in zip(self.parameters, self.averages, strict=True):
            parameter.grad = parameter.grad + MOMENTUM * average.lerp_(parameter.grad, 1 - MOMENTUM)
        super().step()


def train_with_torch_muon(muon=TorchMuon, **options):
    parameters = dict(build(FAMILY).named_parameters())
    outer = ("tok_embeddings.weight", "output.weight")
    inner = {name: p for name, p in parameters.items() if p.dim() > 1 and name not in outer}
    rest = [p for name, p in parameters.items() if name not in inner]
    return train(parameters, [muon(list(inner.values()), **options), torch.optim.AdamW(rest, **ADAM)])


# torch scales by 0.2 where torchtitan-npu documents 0.18. The decay per step stays the same.
MATCH_RMS = {"adjust_lr_fn": "match_rms_adamw", "lr": LR * 0.9, "weight_decay": DECAY / 0.9}


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ([], MATCH_RMS),
        (["muon_adjust_lr_fn=original", "muon_lr=0.05"], {"lr": 0.05, "weight_decay": DECAY}),
        (["muon_ns_steps=3"], MATCH_RMS | {"ns_steps": 3}),
    ],
    ids=["match_rms_adamw", "original", "three_iterations"],
)
def test_muon(unrounded, options, reference):
    found, _ = train_with([*MUON, "no_muon_enable_nesterov", *options])
    assert_agree(found, train_with_torch_muon(nesterov=False, **reference))


def test_muon_with_nesterov_momentum(unrounded, known_defect):
    found, _ = train_with(MUON)

    def shows(_):
        assert_agree(found, train_with_torch_muon(OverweightedMuon, **MATCH_RMS))

    with known_defect("muon-nesterov-overweights-gradient", shows):
        assert_agree(found, train_with_torch_muon(nesterov=True, **MATCH_RMS))


def test_muon_with_hybrid_iterations_makes_an_orthogonal_step():
    model = build(FAMILY)
    optimizer = stack_optimizer(model, [*MUON, "muon_hybrid_ns", "muon_ns_steps=10", "weight_decay=0"])
    moved = train(dict(model.named_parameters()), [optimizer], steps=[0])["layers.0.feed_forward.w1.weight"]
    # The first coefficients alone leave singular values anywhere from 0.7 to 1.2.
    values = torch.linalg.svdvals(moved) / (LR * 0.18 * max(moved.shape) ** 0.5)
    assert_agree({"singular values": values}, {"singular values": torch.ones_like(values)}, BFLOAT16)


@pytest.mark.parametrize(
    ("options", "container"),
    [(SWAP, "Swap"), ([*SWAP, "swap_merge_buckets=2"], "Swap"), (["virtual_allocator"], "Virtual")],
    ids=["swap", "swap_merged", "virtual"],
)
def test_muon_with_states_on_the_host(options, container):
    expected, _ = train_with(MUON, sharded=container == "Swap")
    found, optimizer = train_with([*MUON, *options], sharded=container == "Swap")
    assert type(optimizer).__name__.startswith(container)
    assert_agree(found, expected)


@pytest.mark.parametrize(
    "options",
    [SWAP, VIRTUAL, MUON, [*MUON, *SWAP], [*MUON, "virtual_allocator"]],
    ids=["swap", "virtual", "muon", "muon_swap", "muon_virtual"],
)
def test_a_restored_optimizer_takes_the_same_steps(options):
    model, sharded = build(FAMILY), "virtual_allocator" not in options
    optimizer = stack_optimizer(model, options, sharded)
    parameters = dict(model.named_parameters())
    train(parameters, [optimizer], steps=[0, 1])
    weights, saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    expected = train(parameters, [optimizer], steps=[2, 3])

    model = build(FAMILY)
    optimizer = stack_optimizer(model, options, sharded)
    # As a checkpoint is loaded: into the keys that the fresh optimizer asks for.
    optimizer.load_state_dict({key: saved[key] for key in optimizer.state_dict()})
    model.load_state_dict(weights)
    assert_agree(train(dict(model.named_parameters()), [optimizer], steps=[2, 3]), expected)


@pytest.mark.parametrize(
    "options",
    [[*SWAP, *VIRTUAL], ["virtual_optimizer"], [*MUON, *SWAP, "virtual_allocator"]],
    ids=["swap_and_virtual", "virtual_without_size", "muon_swap_and_virtual"],
)
def test_a_contradiction_is_refused(options):
    with pytest.raises(ValueError, match=r"swap_optimizer|virtual_optimizer_size"):
        stack_optimizer(build(FAMILY), options)
