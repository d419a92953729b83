"""Each check fails on a fault planted in a copy of the trainer. benchmarks/planted_faults.py has the rest."""

from dataclasses import replace

import pytest
from planting import FAULTS, case_for, copy_of_trainer, results_in, run_cases, titancheck

SOME = (
    "one_percent_gradient",
    "pp_norm_by_stage",
    "router_counts_not_summed",
    "tie_comes_apart",
    "ranks_read_same_data",
    "data_rewinds_on_second_resume",
    "q_and_k_not_permuted",
    "weight_decay_ignored",
    "gradients_never_cleared",
    "attention_sees_the_future",
)
WASTEFUL = [
    [
        "models/llama3/model/model.py",
        "return self.wo(output)",
        "return (self.wo(output), x @ x.new_ones(x.shape[-1], 999))[0]",
    ]
]
DDP_FIXED = [["train.py", "loss.backward()", "(loss * parallel_dims.dp_replicate).backward()"]]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    healthy = replace(case_for("gradients_never_cleared", ["baseline"]), test_name="healthy")
    done, _ = run_cases(
        folder,
        [healthy, replace(healthy, test_name="wasteful"), case_for("gradients_never_cleared", [])],
        command=("baseline", "record"),
    )
    assert done.returncode == 0
    planted = [
        case_for(name, [FAULTS[name]["check"]], copy_of_trainer(folder / name, FAULTS[name]["edits"]))
        for name in SOME
    ]
    large = [["--model.flavor debugmodel", "--training.local_batch_size 2", "--training.steps 1"]]
    ddp = [["--parallelism.data_parallel_replicate_degree 2"]]
    fixed = {"PYTHONPATH": str(copy_of_trainer(folder / "fixed", DDP_FIXED))}
    others = [
        replace(planted[0], test_name="sketched", override_args=large),
        replace(planted[0], test_name="fixed", override_args=ddp, env_vars=fixed),
        replace(
            healthy,
            test_name="wasteful",
            env_vars={"PYTHONPATH": str(copy_of_trainer(folder / "wasteful", WASTEFUL))},
        ),
    ]
    return run_cases(folder, [healthy, planted[0], others[0], *planted[1:], *others[1:]])[1]


@pytest.mark.parametrize("name", SOME)
def test_the_fault_exits_0_and_is_caught(cases, name):
    checks = cases[name]["checks"]
    assert (checks["completes"]["status"], cases[name]["status"]) == ("passed", "failed")
    assert FAULTS[name]["says"] in checks[FAULTS[name]["check"]]["detail"]


def test_an_unchanged_trainer_matches_its_baseline(cases):
    assert cases["healthy"]["checks"]["baseline"]["detail"].endswith("bit for bit")


def test_a_baseline_holds_the_cost_too(cases):
    verdict = cases["wasteful"]["checks"]["baseline"]
    assert (verdict["status"], "more in layers.*.attention" in verdict["detail"]) == ("failed", True)


def test_sketches_catch_one_percent_in_one_parameter_and_nothing_else(cases):
    parity = cases["sketched"]["checks"]["parity"]
    assert parity["detail"].startswith("1 of 57 gradients are 1.01000 ×")
    assert any("sketches" in note for note in parity["notes"])


def test_a_branch_that_mends_a_known_defect_passes(cases):
    assert cases["fixed"]["status"] == "passed"
    assert "ddp-gradients-averaged-twice does not show" in " ".join(
        cases["fixed"]["checks"]["parity"]["notes"]
    )


def test_verify_tests_the_copy_on_pythonpath_and_fails_on_a_known_defect(tmp_path):
    copy = copy_of_trainer(
        tmp_path / "copy", [["train.py", "Training starts at step", "The copy starts at step"]]
    )
    command = ["verify", "--out", "out", "--stack", "torchtitan", "--backend", "cpu", "--checks", "parity"]
    done = titancheck(
        *command,
        "--",
        "--parallelism.pipeline_parallel_degree",
        "2",
        cwd=tmp_path,
        env={"PYTHONPATH": str(copy)},
    )
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("are 512 ×", "pp-gradients-not-normalised", str(copy)))
    assert (
        "The copy starts at step"
        in (tmp_path / "out" / results_in(tmp_path / "out")["verify"]["log"]).read_text()
    )
