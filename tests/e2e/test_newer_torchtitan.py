"""torchtitan 0.3 in another interpreter, which lacks titancheck. scripts/newer_torchtitan.sh builds one."""

import os
import subprocess
from pathlib import Path

import pytest
from planting import SMALL, copy_of_trainer, results_in, run_cases, titancheck

from titancheck import OverrideDefinitions
from titancheck.launch.records import read_records
from titancheck.plan.interpreter import survey

VARIABLE = "NEWER_TORCHTITAN_PYTHON"
PYTHON = str(Path(os.environ.get(VARIABLE, "")).absolute())
pytestmark = pytest.mark.skipif(
    not os.environ.get(VARIABLE),
    reason=f"not run: set {VARIABLE} to an interpreter that scripts/newer_torchtitan.sh built",
)

LAYOUTS = {
    "tp": "--parallelism.tensor_parallel_degree 2",
    "pp": "--parallelism.pipeline_parallel_degree 2",
    "ddp": "--parallelism.data_parallel_replicate_degree 2",
}
RECIPE = """
from torchtitan.models.llama3 import model_registry
from torchtitan.models.llama3.config_registry import llama3_debugmodel_ce_loss


def small():
    config = llama3_debugmodel_ce_loss()
    config.model_spec = model_registry("tiny_gqa")
    config.loss.global_vocab_size = config.model_spec.model.vocab_size
    config.dataloader.dataset_path = "own_data"
    config.checkpoint.folder = {precious!r}
    return config
"""
OWN = ("--module", "recipes", "--config", "small")
CLIPPING = "            grad_norm = dist_utils.clip_grad_norm_("
ONE_PERCENT = f"""
            if parallel_dims.world_size > 1:
                self.model_parts[0].layers["1"].attention.wo.weight.grad.mul_(1.01)
{CLIPPING}"""


def case(name, *arguments, checks=("parity",), **more):
    return OverrideDefinitions([[*arguments]], name, name, checks=list(checks), **more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("newer")
    (path / "recipes.py").write_text(RECIPE.format(precious=str(path / "precious")))
    (path / "own_data").mkdir()
    (path / "own_data/data.jsonl").write_text('{"text": "ba be bi bo bu"}\n' * 2000)
    return path


@pytest.fixture(scope="module")
def results(folder):
    installed = survey(PYTHON, ["torchtitan"])[1]["torchtitan"].path
    faulty = copy_of_trainer(folder / "faulty", [["trainer.py", CLIPPING, ONE_PERCENT]], installed)
    translated = "--optimizer.lr 0.002 --activation_checkpoint.mode full --training.dataloader.no_pin_memory"
    cases = [
        case("fsdp", SMALL, checks=["all"]),
        *(case(name, SMALL, flag) for name, flag in LAYOUTS.items()),
        case("recipe", *OWN, "--training.seq_len 32 activation-checkpoint:selective"),
        case("translated", SMALL, translated, checks=["completes"]),
        case("planted", SMALL, env_vars={"PYTHONPATH": str(faulty)}),
    ]
    return run_cases(folder, cases, "--python", PYTHON)[1]


def first_run(out, name):
    return read_records(name, out / name / "runs/run-1", 1)


def test_the_other_interpreter_lacks_titancheck(tmp_path):
    done = subprocess.run([PYTHON, "-c", "import titancheck"], cwd=tmp_path, capture_output=True, text=True)
    assert "No module named 'titancheck'" in done.stderr


@pytest.mark.parametrize("check", ["completes", "parity", "data", "resume", "export"])
def test_fsdp_passes(results, check):
    assert results["fsdp"]["checks"][check]["status"] == "passed"


@pytest.mark.parametrize("name", [*LAYOUTS, "recipe"])
def test_parity_holds_with_no_known_defect(results, name):
    assert (results[name]["status"], results[name]["checks"]["parity"]["status"]) == ("passed", "passed")


def test_a_planted_gradient_fault_fails(results):
    checks = results["planted"]["checks"]
    assert (checks["completes"]["status"], checks["parity"]["status"]) == ("passed", "failed")
    assert "layers.1.attention.wo.weight" in checks["parity"]["detail"]


def test_keys_of_the_older_release_reach_the_trainer(results, folder):
    records = first_run(folder / "out", "translated")
    assert max(step["lr"][0] for step in records.ranks[0].all("step")) == pytest.approx(0.002)
    assert "Applied FullAC" in (folder / "out/translated/test.log").read_text()


def test_a_recipe_keeps_its_model_and_data_and_is_told_what_changed(results, folder):
    config = first_run(folder / "out", "recipe").config
    assert (config["model.flavor"], config["training.dataset_path"]) == ("tiny_gqa", "own_data")
    assert (config["training.seq_len"], config["activation_checkpoint.mode"]) == (32, "selective")
    assert "training.steps 10 to 4" in " ".join(results["recipe"]["checks"]["completes"]["notes"])


def test_verify_takes_a_recipe_and_keeps_out_of_its_checkpoints(folder):
    flags = ("--python", PYTHON, "--backend", "cpu", "--checks", "completes", "--out", "verified")
    done = titancheck("verify", *flags, "--", *OWN, "--checkpoint.enable", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert results_in(folder / "verified")["verify"]["status"] == "passed"
    assert (folder / "verified/verify/dump/checkpoint/step-4").is_dir()
    assert not (folder / "precious").exists()


def test_preflight_catches_a_misspelling_in_either_release_s_keys(folder):
    wrong = ("--training.seq_length", "8", "--dataloader.num_worker", "1", "--parallelism.spmd_backend", "x")
    done = titancheck("preflight", "--python", PYTHON, "--backend", "cpu", "--", *OWN, *wrong, cwd=folder)
    assert done.returncode == 4
    assert [line.count("error:") for line in done.stderr.splitlines()] == [1, 1, 1]
    assert all(fix in done.stderr for fix in ("'seq_len'?", "'num_workers'?", "'spmd_types'"))
