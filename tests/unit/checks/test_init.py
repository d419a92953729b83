import pytest
import torch
from fake_records import LAYOUT, records

from titancheck.checks import init
from titancheck.worker.probes import initial
from titancheck.worker.protocol import Built, Initial


class Stage:
    def __init__(self, seed, spread=0.02, norm=1.0, experts=None):
        torch.manual_seed(seed)
        part = torch.nn.Module()
        part.experts = torch.nn.Parameter(spread * (torch.randn(4, 16, 16) if experts is None else experts))
        part.ramp = torch.nn.Parameter(torch.arange(128.0).view(2, 8, 8))
        part.norm = torch.nn.Parameter(torch.full([16], norm))
        part.sinks = torch.nn.Parameter(torch.randn(4))
        part.scale = torch.nn.Parameter(torch.randn(1))
        self.model_parts, self.seed = [part], seed

    def events(self, stage=0, stages=1):
        return [Built(LAYOUT | {"pp": stages}), Initial(self.seed, stage, tuple(initial._drawn(self, {})))]


def flaws(*ranks, reference=None):
    return "\n".join(init.find(records(*ranks), reference and records(reference.events())).wrong)


@pytest.mark.parametrize("seed", range(1, 40))
def test_another_draw_from_the_same_distribution_passes(seed):
    assert flaws(Stage(seed).events(), reference=Stage(0)) == ""


@pytest.mark.parametrize(
    ("fault", "words"), [({"spread": 0.028}, "experts starts"), ({"norm": 1.01}, "norm starts")]
)
def test_another_distribution_fails(fault, words):
    assert flaws(Stage(1, **fault).events(), reference=Stage(0)).startswith(words)


def test_experts_with_one_stream_fail_whatever_their_scale():
    experts = torch.randn(1, 16, 16) * torch.arange(1.0, 5).view(4, 1, 1)
    assert flaws(Stage(0, experts=experts).events()) == "two experts of experts start from one random stream"


@pytest.mark.parametrize(("seed", "wrong"), [(0, True), (1, False)])
def test_stages_need_seeds_of_their_own(seed, wrong):
    assert ("the same seed" in flaws(Stage(0).events(0, 2), Stage(seed).events(1, 2))) == wrong
