"""With no option given, nothing passes unjudged, by chance or past a limit, and no secret leaves."""

import pytest
from planting import results_in, run_cases, titancheck, write_cases

SECRETS = {"HF_TOKEN": 'hunter2-"one"/&', "WANDB_API_KEY": "hunter2\\two é"}
DEFAULT = {"checks": ["default"]}
TP, FSDP = "--parallelism.tensor_parallel_degree 2", "--parallelism.data_parallel_shard_degree 2"
WORKER = "--training.dataloader.num_workers 1"
MOE_PIPELINE = ("--model.name deepseek_v3 --model.flavor tiny", "--parallelism.pipeline_parallel_degree 2")


@pytest.fixture(scope="module")
def cases(folder, case):
    listed = [
        case("saves", "--checkpoint.enable", **DEFAULT),
        case("doubled", meddle="double_a_gradient", **DEFAULT),
        case("dropout", meddle="drop_out", **DEFAULT),
        case("idle", checks=["replicas"]),
        case("itself", ngpu=1, checks=["parity"]),
        case("rope", meddle="forget_the_rope_buffer"),
        case("wider", TP, checks=["parity"], reference=[FSDP], reference_ngpu=2),
        case("sets", meddle="rely_on_the_order_of_a_set"),
        case("leak", meddle="leak", env={"HF_TOKEN": SECRETS["HF_TOKEN"]}),
        case("flood", meddle="flood", ngpu=1, timeout=6),
        case("abort", WORKER, meddle="abort_a_worker_once", ngpu=1),
        case("worker", WORKER, ngpu=1, checks=["resume"]),
        case("moe_pipeline", *MOE_PIPELINE, checks=["resume"]),
    ]
    return run_cases(folder, listed, env={"WANDB_API_KEY": SECRETS["WANDB_API_KEY"]})[1]


def statuses(case):
    return {name: check["status"] for name, check in case["checks"].items()}


def test_a_case_that_names_no_checks_gets_those_that_apply(cases):
    passed = dict.fromkeys(["completes", "parity", "data", "metrics", "effects", "init", "resume"], "passed")
    assert statuses(cases["saves"]) == passed | {"replicas": "not_run"}
    assert (statuses(cases["doubled"])["parity"], "resume" in cases["doubled"]["checks"]) == ("failed", False)
    assert (cases["dropout"]["status"], statuses(cases["dropout"])["parity"]) == ("passed", "not_run")


@pytest.mark.parametrize(
    ("name", "check", "status", "words"),
    [
        ("idle", "replicas", "failed", "judged nothing"),
        ("itself", "parity", "failed", "its own reference"),
        (
            "rope",
            "completes",
            "failed",
            "buffers were never initialised on rank 0, or start as NaN: freqs_cis",
        ),
        ("sets", "completes", "failed", "different orders"),
        ("flood", "completes", "failed", "ran out of time"),
        ("abort", "completes", "failed", "DataLoader worker"),
        ("worker", "resume", "known_defect", "loader-state-not-copied"),
        ("moe_pipeline", "resume", "known_defect", "pp-shape-inference-counts-tokens"),
    ],
)
def test_a_verdict_is_not_left_to_chance(cases, name, check, status, words):
    assert (cases[name]["status"], cases[name]["attempts"]) == (status, [])
    assert words in cases[name]["checks"][check]["detail"]


def test_a_reference_with_more_readers_than_the_case_shares_its_batch_out(cases):
    assert statuses(cases["wider"])["parity"] == "passed"


def test_no_file_holds_a_secret(cases, folder):
    assert "refused" in cases["leak"]["checks"]["completes"]["detail"]
    assert "***" in (folder / "out/leak/dump/settings.json").read_text()
    files = [file for file in (folder / "out").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_a_flood_keeps_its_start_and_loses_its_middle(cases, folder):
    log = (folder / "out/flood/runs/run-1/rank0.log").read_text()
    assert "first words" in log and "left out here" in log and len(log) < 6 << 20


def test_a_crash_as_python_unloads_fails_a_forked_run(folder, case):
    file = write_cases(folder / "exits.py", [case("exits", meddle="crash_as_python_unloads")])
    done = titancheck("run", "../exits", "--cases", file, "--backend", "cpu", cwd=folder)
    assert (done.returncode, results_in(folder.parent / "exits")["exits"]["launcher"]) == (1, "warm")
    assert "SIGABRT" in done.stdout
