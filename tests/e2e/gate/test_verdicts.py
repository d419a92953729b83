"""One session of real runs, healthy and not, and what the gate makes of each."""

import json
import subprocess
from pathlib import Path

import junitparser
import pytest
from planting import run_cases

PLUGIN = Path(__file__).parents[3] / "examples/plugin/project_checks.py"
SAVE = ("--checkpoint.enable", "--checkpoint.interval 2")


@pytest.fixture(scope="module")
def gate(folder, case):
    def shown(name):
        return {"meddle": "show_environment", "env": {"SHOW": str(folder / name)}}

    load = ("--checkpoint.enable", "--checkpoint.initial_load_path", "{dump:warm}/checkpoint/step-4")
    cases = [
        case("raises", meddle="raise_on_rank_1", checks=["parity"]),
        case("nan", meddle="nan"),
        case("blank", meddle="skip_the_norms_initialisation"),
        case("early", meddle="exit_0_early"),
        case("shouts", meddle="say_error"),
        case("lease", meddle="lose_lease"),
        case("after", needs=["raises"]),
        case("later", needs=["after"]),
        case("warm", *SAVE, **shown("warm"), checks=["data", "resume", "export", "loss_falls"]),
        case("cold", *SAVE, **shown("cold"), checks=["data", "resume", "export"], launcher="nice"),
        case("tuned", *load, needs=["warm"]),
        case("climbs", "--optimizer.lr 1.0", checks=["loss_falls"]),
        case("off", disabled=True),
    ]
    return run_cases(folder, cases, "--plugins", PLUGIN)


@pytest.mark.parametrize(
    ("name", "words", "kind"),
    [
        ("raises", "rank 1 raised ValueError", "code"),
        ("nan", "is nan", "numerics"),
        ("blank", "or start as NaN: layers.*.attention_norm.weight", "numerics"),
        ("early", "exited 0 after 0 of 4 steps", "code"),
        ("lease", "storage lease", "environment"),  # a signature of the plugin's
    ],
)
def test_a_bad_run_turns_the_gate_red_and_is_not_retried(gate, name, words, kind):
    done, cases = gate
    assert (done.returncode, cases[name]["status"], cases[name]["attempts"]) == (1, "failed", [])
    assert words in cases[name]["checks"]["completes"]["detail"]
    assert cases[name]["triage"]["class"] == kind


def test_words_in_a_log_decide_nothing(gate):
    assert gate[1]["shouts"]["status"] == "passed"


def test_a_failure_blocks_what_needs_it(gate):
    assert [(gate[1][name]["status"], gate[1][name]["blocked_by"]) for name in ("after", "later")] == [
        ("blocked", "raises")
    ] * 2


def test_a_case_starts_from_the_output_of_one_that_it_needs(gate):
    first = {
        name: gate[1][name]["checks"]["completes"]["data"]["curves"]["case"]["values"][0]
        for name in ("warm", "tuned")
    }
    assert first["tuned"] < first["warm"] - 0.05


def test_a_plugins_check_passes_and_fails(gate):
    assert [gate[1][name]["checks"]["loss_falls"]["status"] for name in ("warm", "climbs")] == [
        "passed",
        "failed",
    ]


def test_reports_are_written(gate, folder):
    out = folder / "out"
    assert junitparser.JUnitXml.fromfile(str(out / "junit.xml")).failures >= 5
    assert all((out / name).is_file() for name in ("summary.md", "report.html", "raises/repro.sh"))


def test_both_launchers_give_bit_identical_records(gate, folder):
    def numbers(name, rank):
        lines = (folder / "out" / name / f"runs/run-1/rank{rank}.jsonl").read_text().splitlines()
        events = [event for event in map(json.loads, lines) if event["is"] in ("Step", "State", "Batch")]
        return [event | {"seconds": 0} for event in events]

    assert (gate[1]["warm"]["launcher"], gate[1]["cold"]["launcher"]) == ("warm", "nice")
    assert gate[1]["warm"]["status"] == gate[1]["cold"]["status"] == "passed"
    assert all(numbers("warm", rank) == numbers("cold", rank) != [] for rank in (0, 1))


@pytest.fixture(scope="module")
def pair(folder, case):
    """One case under each launcher."""
    meddle = "show_environment_and_leave_a_child"
    cases = [
        case(name, meddle=meddle, env={"SHOW": str(folder / "pair" / name)}, launcher=name)
        for name in ("warm", "torchrun")
    ]
    (folder / "pair").mkdir()
    (folder / "pair/meddler.py").symlink_to(folder / "meddler.py")
    assert run_cases(folder / "pair", cases)[0].returncode == 0
    return folder / "pair"


@pytest.mark.parametrize("launcher", ["warm", "torchrun"])
def test_a_rank_waits_at_exit_for_its_children(pair, launcher):
    assert len(list(pair.glob(f"{launcher}-child*"))) == 2


def test_a_forked_rank_sees_what_torchrun_gives(pair):
    warm, cold = (json.loads((pair / f"{name}1").read_text()) for name in ("warm", "torchrun"))
    assert {name for name in warm | cold if warm.get(name) != cold.get(name)} == {
        "SHOW",
        "MASTER_PORT",
        "TORCHELASTIC_ERROR_FILE",
    }


def test_repro_runs_alone_and_recording_changed_no_number(gate, folder):
    from torch import equal, load
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    done = subprocess.run(
        ["env", f"TMPDIR={folder}", "sh", folder / "out/warm/repro.sh"],
        capture_output=True,
        text=True,
        cwd="/",
    )
    assert done.returncode == 0, done.stderr
    weights = []
    for dump in (Path(done.stdout.splitlines()[0].removeprefix("dump folder: ")), folder / "out/warm/dump"):
        dcp_to_torch_save(dump / "checkpoint/step-4", folder / "weights.pt")
        weights.append(load(folder / "weights.pt"))
    assert len(weights[0]) > 10
    assert all(equal(weights[0][name], tensor) for name, tensor in weights[1].items())


def test_a_rerun_starts_afresh_and_spares_other_files(gate, folder, case):
    (folder / "out/warm/notes.txt").write_text("mine")
    done, cases = run_cases(folder, [case("warm", *SAVE)])
    assert done.returncode == 0
    assert cases["warm"]["checks"]["completes"]["detail"].startswith("4 steps")
    assert (folder / "out/warm/notes.txt").read_text() == "mine"
