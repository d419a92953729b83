"""preflight --memory against what real ranks hold, and the refusal of what cannot fit."""

import json
import re

import pytest
from planting import run_cases, titancheck

from titancheck import OverrideDefinitions

# It counts by storage, with none of titancheck's code.
WEIGHS = """
import torch
from torchtitan.components.optimizer import OptimizersContainer


def step(self, stock=OptimizersContainer.step):
    stock(self)
    held = [
        tensor
        for optimizer in self.optimizers
        for weight, state in optimizer.state.items()
        for tensor in (weight, weight.grad, *state.values())
    ]
    storages = (getattr(one, "_local_tensor", one).untyped_storage() for one in held)
    print("holds", sum({one.data_ptr(): one.nbytes() for one in storages}.values()))


OptimizersContainer.step = step
"""
LAYOUTS = {
    "fsdp": [],
    "pp": [
        "--parallelism.pipeline_parallel_degree=2",
        "--parallelism.pipeline_parallel_first_stage_less_layers=0",
    ],
    "fsdp_ep": ["--model.name=deepseek_v3", "--parallelism.expert_parallel_degree=2"],
}
ON_THE_CPU = ("--stack=torchtitan", "--backend=cpu", "--ngpu=2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    (folder / "weighs.py").write_text(WEIGHS)
    cases = [
        OverrideDefinitions([[*flags, "--experimental.custom_import=weighs"]], "", name, checks=["completes"])
        for name, flags in LAYOUTS.items()
    ]
    assert run_cases(folder, cases, "--stack=torchtitan")[0].returncode == 0
    return folder


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_figure_is_within_two_percent_of_a_real_rank(folder, name):
    done = titancheck(
        "preflight", "--memory", "--device-gb=1", "--json", *ON_THE_CPU, "--", *LAYOUTS[name], cwd=folder
    )
    real = max(map(int, re.findall(r"holds (\d+)", (folder / "out" / name / "test.log").read_text())))
    assert json.loads(done.stdout)["memory"]["needed"] == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize(
    "command", [("preflight", "--memory", "--device-gb=80"), ("verify", "--launcher=warm")]
)
def test_70b_on_two_ranks_is_refused_with_its_figure(tmp_path, command):
    done = titancheck(*command, *ON_THE_CPU, "--", "--model.flavor=70B", cwd=tmp_path)
    assert done.returncode == 4
    assert "at least 564.4 GB" in done.stderr
    assert "--shrink" in done.stderr


def test_a_split_that_shows_only_as_the_model_is_built_is_refused(tmp_path):
    split = [
        "--parallelism.pipeline_parallel_degree=2",
        "--parallelism.pipeline_parallel_schedule=Interleaved1F1B",
    ]
    (tmp_path / "c.toml").write_text(
        '[model]\nflavor = "8B"\n[parallelism]\n'
        'module_fqns_per_model_part = [["tok_embeddings"], ["layers.0"], ["norm", "output"]]\n'
    )
    done = titancheck(
        "preflight", "--memory", "--config_path=c.toml", *ON_THE_CPU, "--", *split, cwd=tmp_path
    )
    assert done.returncode == 4
    assert "at its full size on 2 ranks, rank 0 cannot be built" in done.stderr
