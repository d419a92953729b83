"""Real failures of the real trainer get the right answer. One run holds them all, to share the imports."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from planting import results_in, titancheck, write_cases

from titancheck import OverrideDefinitions
from titancheck.plan.target import WORKER_ENTRY
from titancheck.triage.engine import diagnose_file, diagnose_text

FIXTURES = Path(__file__).with_name("real_failures")
BAD_FLAG = "--training.seq_length"


def titancheck_run(folder, *arguments, **env):
    return titancheck("run", "out", "--backend=cpu", "--stack=torchtitan", *arguments, cwd=folder, env=env)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real_failures")
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        done = titancheck_run(
            folder,
            *("--cases=cases.py", "--launcher=warm", "--hang-timeout=15"),
            SCRATCH=str(folder),
            TAKEN_PORT=str(holder.getsockname()[1]),
        )
    assert done.returncode == 1, done.stdout + done.stderr
    return folder / "out"


@pytest.fixture(scope="module")
def cases(out):
    return results_in(out)


@pytest.mark.parametrize(
    ("name", "kind", "cause", "ranks"),
    [
        ("import_error", "dependency", "No module named 'a_module_that_is_not_installed'", [1]),
        ("killed", "out_of_memory", "rank 1 was killed by SIGKILL", [1]),
        ("hung", "communication", "in never_returns", [1]),
        ("missing_checkpoint", "checkpoint", "step-3 is not found", [0, 1]),
        ("truncated_checkpoint", "checkpoint", "", [0, 1]),
        ("full_disk", "environment", "No space left on device", [1]),
    ],
)
def test_a_failure_is_explained_and_not_retried(cases, name, kind, cause, ranks):
    case, triage = cases[name], cases[name]["triage"]
    assert (case["status"], triage["class"], triage["transient"]) == ("failed", kind, False)
    assert cause in triage["cause"]
    assert triage["rank"] in ranks
    assert not case.get("attempts")


def test_truncation_is_told_from_other_faults_of_a_checkpoint(cases):
    assert "truncated" in cases["truncated_checkpoint"]["triage"]["advice"]


def test_the_log_alone_gives_the_same_class(out, cases):
    failed = [case for case in cases.values() if case["status"] == "failed"]
    assert [diagnose_file(out / case["log"]).kind for case in failed] == [
        case["triage"]["class"] for case in failed
    ]


def test_the_chain_ends_in_the_users_code(cases):
    assert "in save" in " ".join(cases["full_disk"]["triage"]["chain"])
    assert "planted.py" in cases["import_error"]["triage"]["chain"][-1]


def test_a_taken_port_is_retried_and_the_pass_is_flaky(out, cases):
    case = cases["taken_port"]
    [attempt] = case["attempts"]
    assert case["status"] == "flaky"
    assert (attempt["triage"]["class"], attempt["triage"]["transient"]) == ("rendezvous", True)
    assert "EADDRINUSE" in attempt["triage"]["cause"]
    assert diagnose_file(out / attempt["log"]).kind == "rendezvous"
    assert diagnose_file(out / case["log"]).kind == "none"


def test_a_bad_flag_is_refused_before_any_launch(tmp_path):
    write_cases(tmp_path / "cases.py", [OverrideDefinitions([[f"{BAD_FLAG} 32"]])])
    done = titancheck_run(tmp_path, "--cases=cases.py")
    assert done.returncode == 4
    assert "Did you mean" in done.stdout + done.stderr
    assert not list(tmp_path.rglob("rank0.log"))


def test_the_trainers_own_refusal_of_a_bad_flag(tmp_path, out):
    done = subprocess.run(  # one rank, started as repro.sh starts it
        [sys.executable, WORKER_ENTRY, out / "hung/repro.json", BAD_FLAG, "32"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )
    diagnosis = diagnose_text(done.stdout)
    assert (diagnosis.kind, diagnosis.transient) == ("config", False), done.stdout
    assert BAD_FLAG in diagnosis.cause
