"""torchtitan 0.3 or 0.4, in an interpreter that lacks titancheck. scripts/newer_torchtitan.sh builds one."""

import subprocess
from typing import NamedTuple

import pytest
from planting import NEWER_PYTHON, SMALL, copy_of_trainer, needs_newer, results_in, run_cases, titancheck

from titancheck import OverrideDefinitions
from titancheck.launch.records import read_records
from titancheck.plan.interpreter import packages_in, release, survey
from titancheck.worker.protocol import Step

PYTHON, pytestmark = NEWER_PYTHON, needs_newer

LAYOUTS = {
    "tp": "--parallelism.tensor_parallel_degree 2",
    "pp": "--parallelism.pipeline_parallel_degree 2",
    "ddp": "--parallelism.data_parallel_replicate_degree 2",
    "cp": "--parallelism.context_parallel_degree 2 --training.seq_len 256 --training.local_batch_size 2",
    "accumulation": "--training.local_batch_size 4 --training.global_batch_size 16",
    "ep": "--model.name deepseek_v3 --model.flavor tiny --parallelism.expert_parallel_degree 2",
}
RECIPE_0_3 = """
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
# Its layout is built into its model, and the reference must be built without it.
RECIPE_0_4 = """
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data import ConcatThenSplitPackingConfig, HuggingFaceRandomAccessSource
from torchtitan.components.data import SingleDatasetConfig
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.config.transform import ContextParallelTransform, apply_transforms
from torchtitan.models.common.attention import FlexInnerAttention
from torchtitan.models.common.attention.cp_attention import UlyssesFlexInnerAttention
from torchtitan.models.llama3 import build_model_config
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel_ce_loss


def small():
    config = llama3_debugmodel_ce_loss(seq_len=128)
    config.parallelism.context_parallel_degree = 2
    config.model = build_model_config(
        "tiny_gqa", parallelism=config.parallelism, seq_len=128, attn_backend="flex"
    )
    config.model.local_compile_regions = []
    config.loss.global_vocab_size = config.model.vocab_size
    source = HuggingFaceRandomAccessSource.Config(path="own_data", split="train")
    dataset = SingleDatasetConfig(source=source, processor=TextProcessor.Config())
    config.dataloader.dataset = ConcatThenSplitPackingConfig(dataset=dataset)
    config.checkpointer = CheckpointManager.Config(folder={precious!r})
    ulysses = ContextParallelTransform(inner_attention_map={{FlexInnerAttention: UlyssesFlexInnerAttention}})
    return apply_transforms(config, [ulysses])
"""
OWN = ("--module", "recipes", "--config", "small")
FAULT = (
    "self.model_parts[0].layers['1'].attention.wo.weight.grad"
    ".mul_(float(__import__('os').environ['FACTOR']) if torch.distributed.get_world_size() > 1 else 1)"
)


class Version(NamedTuple):
    recipe: str
    stock_recipe: str
    native_flags: str
    clipping: tuple[str, str]  # a file, and how the statement starts that clips
    full_recomputation: str  # as its log says


VERSIONS = {
    (0, 3): Version(
        RECIPE_0_3,
        "--module llama3 --config llama3_debugmodel",
        "--training.seq_len 32 activation-checkpoint:selective",
        ("trainer.py", "grad_norm = dist_utils.clip_grad_norm_("),
        "Applied FullAC",
    ),
    (0, 4): Version(
        RECIPE_0_4,
        "--module torchtitan_recipes.tests.models.llama3 --config llama3_debugmodel",  # it compiles functions
        "--training.max_context_length 32 --activation_checkpoint.mode selective",
        ("training_engine.py", "grad_norm = self.optim.step("),
        "Applied FullActivationRematConfig",
    ),
}


def case(name, *arguments, checks=("parity",), **more):
    return OverrideDefinitions([[*arguments]], name, name, checks=list(checks), **more)


@pytest.fixture(scope="module")
def installed():
    return packages_in(survey(PYTHON, ["torchtitan"]))["torchtitan"]


@pytest.fixture(scope="module")
def version(installed):
    return VERSIONS[release(installed.version)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, version):
    path = tmp_path_factory.mktemp("newer")
    (path / "recipes.py").write_text(version.recipe.format(precious=str(path / "precious")))
    (path / "own_data").mkdir()
    (path / "own_data/data.jsonl").write_text('{"text": "ba be bi bo bu"}\n' * 2000)
    return path


@pytest.fixture(scope="module")
def results(folder, installed, version):
    file, clipping = version.clipping
    faulty = copy_of_trainer(folder / "faulty", [[file, clipping, f"{FAULT}; {clipping}"]], installed.path)
    translated = "--optimizer.lr 0.002 --activation_checkpoint.mode full --lr_scheduler.warmup_steps 1"
    cases = [
        case("fsdp", SMALL, checks=["all"]),
        *(case(name, SMALL, flag) for name, flag in LAYOUTS.items()),
        case("recipe", *OWN, version.native_flags),
        case("stock", version.stock_recipe, "--training.local_batch_size 2"),
        case("translated", SMALL, translated, checks=["completes"]),
        case("planted", SMALL, env_vars={"PYTHONPATH": str(faulty), "FACTOR": "1.01"}),
        # Its experts compute in bfloat16, whatever the job's precision.
        case("planted_moe", LAYOUTS["ep"], env_vars={"PYTHONPATH": str(faulty), "FACTOR": "1.03"}),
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


@pytest.mark.parametrize("name", [*LAYOUTS, "recipe", "stock"])
def test_parity_holds_with_no_known_defect(results, name):
    assert (results[name]["status"], results[name]["checks"]["parity"]["status"]) == ("passed", "passed")


@pytest.mark.parametrize("name", ["planted", "planted_moe"])
def test_a_planted_gradient_fault_fails(results, name):
    checks = results[name]["checks"]
    assert (checks["completes"]["status"], checks["parity"]["status"]) == ("passed", "failed")
    assert "layers.1.attention.wo.weight" in checks["parity"]["detail"]


def test_keys_of_the_older_release_reach_the_trainer(results, folder, version):
    records = first_run(folder / "out", "translated")
    assert records.ranks[0].all(Step)[0].lr[0] == pytest.approx(0.002)
    assert version.full_recomputation in (folder / "out/translated/test.log").read_text()


def test_a_recipe_keeps_its_model_and_data_and_is_told_what_changed(results, folder):
    config = first_run(folder / "out", "recipe").config
    assert (config["model.flavor"], config["training.dataset_path"]) == ("tiny_gqa", "own_data")
    assert (config["training.seq_len"], config["activation_checkpoint.mode"]) == (32, "selective")
    assert not (folder / "precious").exists()
    assert "training.steps 10 to 4" in " ".join(results["recipe"]["checks"]["completes"]["notes"])


def test_verify_takes_a_recipe_and_keeps_out_of_its_checkpoints(folder):
    flags = ("--python", PYTHON, "--backend", "cpu", "--checks", "completes", "--out", "verified")
    done = titancheck("verify", *flags, "--", *OWN, "--checkpoint.enable", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert results_in(folder / "verified")["verify"]["status"] == "passed"
    assert (folder / "verified/verify/dump/checkpoint/step-4").is_dir()
    assert not (folder / "precious").exists()


def test_preflight_catches_a_misspelling_in_either_release_s_keys(folder):
    wrong = ("--training.seq_length", "8", "--profiler.enable_profilin", "--training.dtype", "bfloat")
    done = titancheck("preflight", "--python", PYTHON, "--backend", "cpu", "--", *OWN, *wrong, cwd=folder)
    assert done.returncode == 4
    assert [line.count("error:") for line in done.stderr.splitlines()] == [1, 1, 1]
    assert all(fix in done.stderr for fix in ("'seq_len'?", "'enable_profiling'?", "'bfloat16'?"))


def test_what_the_search_found_on_0_4(tmp_path, installed):
    if release(installed.version) != (0, 4):
        pytest.skip("not run: these need torchtitan 0.4")
    split = (LAYOUTS["pp"], "--parallelism.pipeline_parallel_schedule ZBVZeroBubble")
    defects = {
        "split-backward-never-trains-the-last-norm": split,
        "split-backward-breaks-recomputation": (*split, "--activation_checkpoint.mode selective"),
        "split-backward-loses-the-routing": (
            *split,
            "--model.name deepseek_v3 --activation_checkpoint.mode full",
        ),
        "validation-breaks-v-schedules": (*split, "--validation.enable --validation.steps 2"),
    }
    cases = [
        *(case(name, *flags) for name, flags in defects.items()),
        case("half", "--training.mixed_precision_param bfloat16", checks=["data"], ngpu=1),
        case("bias", "--model.name deepseek_v3", LAYOUTS["pp"], checks=["effects"]),
    ]
    found = run_cases(tmp_path, cases, "--python", PYTHON)[1]
    assert [found[name]["reason"].partition(":")[0] for name in defects] == list(defects)
    assert (found["half"]["status"], found["bias"]["status"]) == ("passed", "passed")
