"""A failed case names its cause, and a green one the settings that nothing read."""

import json
import shutil
from pathlib import Path

import pytest
from planting import SMALL, results_in, titancheck, write_cases

from titancheck import OverrideDefinitions

PLANT = "--experimental.custom_import causes"
SAVE = "--checkpoint.enable --checkpoint.no_last_save_model_only --training.steps 1"
RESUME = "--checkpoint.enable --training.steps 2"
OWN_KEYS = """
from dataclasses import dataclass, field
@dataclass
class Training:
    label_smoothing: float = 0.0
@dataclass
class JobConfig:
    training: Training = field(default_factory=Training)
"""
CASES = {
    "data_runs_out": [[PLANT, "--training.dataset_path uneven --training.steps 9"]],
    "shapes_differ": [[PLANT, "--parallelism.tensor_parallel_degree 2"]],
    "calls_differ": [[PLANT]],
    "validation_runs_out": [
        [
            "--validation.enable --validation.dataset c4_test",
            "--validation.dataset_path uneven --validation.seq_len 64",
        ]
    ],
    "other_layout": [[SAVE, "--parallelism.tensor_parallel_degree 2"], [RESUME]],
    "other_model": [[SAVE], [RESUME, "--model.flavor tiny"]],
    "model_alone": [["--checkpoint.enable --training.steps 1"], [RESUME]],
    "unread": [
        [
            "--job.custom_config_module own_keys --training.label_smoothing 0.1 --job.print_config",
            "--optimizer.beta1 0.8 --training.dataloader.pin_memory --checkpoint.interval 2",
        ]
    ],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causes")
    shutil.copy(Path(__file__).with_name("real_failures") / "causes.py", folder)
    (folder / "own_keys.py").write_text(OWN_KEYS)
    (folder / "uneven").mkdir()
    rows = [" ".join(map(str, range(count))) for count in (300, 900)]  # a row for each rank
    (folder / "uneven/train.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    cases = [
        OverrideDefinitions(
            [[SMALL, *one] for one in runs], "", name, env_vars={"FAULT": name}, checks=["completes"]
        )
        for name, runs in CASES.items()
    ]
    write_cases(folder / "cases.py", cases)
    options = [
        "--cases=cases.py",
        "--backend=cpu",
        "--stack=torchtitan",
        "--launcher=warm",
        "--hang-timeout=10",
    ]
    done = titancheck("run", "out", *options, cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout, results_in(folder / "out"), folder / "out"


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("data_runs_out", "data", "the training data ran out on rank 0 after"),
        ("validation_runs_out", "data", "the validation data ran out on rank 0 after"),
        (
            "shapes_differ",
            "communication",
            "rank 0 calls allreduce of float [64], and rank 1 calls allreduce of float [128]",
        ),
        (
            "other_layout",
            "checkpoint",
            "with a data-parallel degree of 1. This run has 2 ranks and a degree of 2",
        ),
        (
            "other_model",
            "checkpoint",
            "is of a model with other sizes: layers.0.attention.wk.weight is [32, 64] there",
        ),
        ("calls_differ", "communication", "rank 0 calls barrier, and rank 1 calls all"),
        ("model_alone", "checkpoint", "holds the model alone"),
    ],
)
def test_the_message_has_the_cause(run, name, kind, cause):
    said, cases, _ = run
    assert (cases[name]["triage"]["class"], cause in cases[name]["triage"]["cause"]) == (kind, True), said
    assert cause in said


def test_a_mismatch_names_the_call(run):
    assert "in report_statistics" in run[1]["shapes_differ"]["triage"]["chain"][-1]


def test_settings_without_effect_are_warnings_in_every_report(run):
    said, cases, out = run
    dormant, unread = cases["unread"]["warnings"]
    assert cases["unread"]["status"] == "passed" and dormant.startswith(
        "checkpoint.interval = 2 has no effect"
    )
    assert unread == "training.label_smoothing = 0.1 had no effect: the trainer never read it."
    texts = [said, *((out / name).read_text("utf-8") for name in ("summary.md", "report.html", "junit.xml"))]
    assert all("the trainer never read it" in text for text in texts)
