"""Each planted fault must fail its own stage, and block the later ones. The runs share stages."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from titancheck.sft.recipe import STAGES
from titancheck.sft.wordle.words import HELD_OUT

FAULTS = Path(__file__).with_name("faults")
SMALL = ["--num-examples", "4", "--rollouts-per-example", "2"]
SHIFTED = ["--", "--experimental.custom_import", "shifted_labels"]


def sft(out, *arguments, code=1, **variables):
    command = [sys.executable, "-m", "titancheck", "sft", str(out), "--backend", "cpu", *SMALL, *arguments]
    path = os.pathsep.join(filter(None, [str(FAULTS), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, **variables}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    assert not [p for p in psutil.process_iter(["cmdline"]) if str(out) in " ".join(p.info["cmdline"] or ())]
    return done.stdout


def failed_stage(out):
    cases = json.loads((out / "results.json").read_text())["cases"]
    statuses = [case["status"] for case in cases]
    at = statuses.index("failed")
    assert statuses == ["passed"] * at + ["failed"] + ["blocked"] * (len(STAGES) - at - 1)
    assert {case["blocked_by"] for case in cases[at + 1 :]} <= {cases[at]["name"]}
    return cases[at]["name"], [check["name"] for check in cases[at]["checks"] if check["status"] == "failed"]


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    out = tmp_path_factory.mktemp("sft") / "a folder"
    sft(out, *SHIFTED)
    return out


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """One folder for the runs of two steps, so that only the first prepares."""
    return tmp_path_factory.mktemp("short")


@pytest.fixture
def out(shifted, tmp_path):
    return shutil.copytree(shifted, tmp_path / "out")


def test_shifted_labels_fail_the_gate_though_the_loss_falls(shifted):
    stage, checks = failed_stage(shifted)
    assert (stage, checks[0]) == ("gate", "scores")
    train = json.loads((shifted / "results.json").read_text())["cases"][1]
    (curve,) = train["checks"][0]["data"]["curves"].values()
    assert curve["values"][-1] < curve["values"][0] / 3


def test_evaluation_uses_no_secret_of_the_training_games(shifted):
    def secrets(files):
        return {json.loads(line)["answer"] for file in files for line in file.read_bytes().splitlines()}

    evaluated = secrets(shifted.glob("evaluate/*/evals/*/*/results.jsonl"))
    assert len(evaluated) == 4
    assert evaluated <= set(HELD_OUT) - secrets([shifted / "prepare" / "games.jsonl"])


def test_a_rerun_reuses_every_stage_and_judges_again(out):
    printed = sft(out, "--thresholds", "reward=7", *SHIFTED)
    assert [stage for stage in STAGES if f"{stage} was reused" in printed] == list(STAGES)[:-1]
    assert "is under 7" in printed


def test_a_learning_rate_of_zero_fails_train(short):
    printed = sft(short, "--games", "8", "--", "--optimizer.lr", "0", "--training.steps", "2")
    assert failed_stage(short) == ("train", ["completes"])
    assert "the weights that it started with" in printed


def test_a_swapped_tensor_fails_export(short):
    sft(
        short, "--games", "8", "--", "--experimental.custom_import", "swapped_tensor", "--training.steps", "2"
    )
    assert failed_stage(short) == ("export", ["export"])


def test_a_server_that_dies_fails_evaluate_and_was_sent_no_key(out):
    command = shlex.join([sys.executable, str(FAULTS / "dying_server.py"), "{model}", "--port={port}"])
    keys = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_ORG_ID", "PRIME_API_KEY"], "of-the-user")
    printed = sft(out, "--server-command", command, "--num-examples", "16", *SHIFTED, **keys)
    assert failed_stage(out) == ("evaluate", [])
    assert "the server was killed by signal 9 while vf-eval ran" in printed
    headers = (out / "evaluate/after/server.log").read_text()
    assert "Bearer none" in headers
    assert "of-the-user" not in headers


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    """The output folder, and the arguments that train on 144 sums in Alpaca's form."""
    folder = tmp_path_factory.mktemp("sums")
    pairs = itertools.product(range(12), repeat=2)
    rows = [{"instruction": f"What is {a} plus {b}?", "input": "", "output": f"{a + b}"} for a, b in pairs]
    (folder / "sums.json").write_text(json.dumps(rows))
    return folder / "out", "--data", str(folder / "sums.json"), "--", "--training.steps", "60"


def test_until_says_what_was_not_judged(sums):
    printed = sft(sums[0], "--until", "prepare", *sums[1:], code=0)
    assert "whether the model learned was not judged" in printed


def test_own_data_passes_on_held_out_rows(sums):
    assert "the held-out loss goes from" in sft(*sums, code=0)


def test_own_data_fails_at_a_rate_that_teaches_nothing(sums):
    sft(*sums, "--optimizer.lr", "1e-7")
    assert failed_stage(sums[0]) == ("gate", ["loss"])


def test_shifted_labels_part_the_trainers_loss_from_the_servers(sums):
    sft(*sums, *SHIFTED[1:])
    stage, checks = failed_stage(sums[0])
    assert (stage, checks[-1]) == ("gate", "agreement")
