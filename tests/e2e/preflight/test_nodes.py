"""More than one node: two torchrun agents on this host, and a real Slurm with two nodes on loopback."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from planting import results_in

from titancheck.errors import UsageError
from titancheck.launch.job import Job
from titancheck.launch.slurm import SlurmLauncher, srun_command
from titancheck.plan.settings import Settings
from titancheck.plan.target import Target

SCRIPT = Path(__file__).parents[3] / ".ci" / "slurm.sh"
TWO_NODES = ["--stack", "torchtitan", "--backend", "cpu", "--ngpu", "2", "--nnodes", "2"]


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")  # shared, so that the schema and the reference are made once
    command = [sys.executable, "-m", "titancheck", "verify", *TWO_NODES, "--cache-dir", str(cache)]
    return lambda out, *more: [*command, "--out", str(out), *more]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    started = subprocess.run(["sh", SCRIPT, "start", folder], capture_output=True, text=True)
    assert started.returncode == 0, started.stderr
    own = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    yield own | {"SLURM_CONF": started.stdout.strip()}
    subprocess.run(["sh", SCRIPT, "stop", folder], check=True)
    assert processes_naming(folder) == []


def queue(slurm, *more):
    command = ["squeue", "--noheader", "--format=%T %D", *more]
    return subprocess.run(command, env=slurm, capture_output=True, text=True, check=True).stdout.splitlines()


def processes_naming(path):
    lines = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    return [line for line in lines if f"{path}/" in line]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def checks_of(command, out, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: check["status"] for name, check in results_in(out)["verify"]["checks"].items()}


def test_parity_on_two_agents(verify, tmp_path):
    command = verify(tmp_path, "--checks", "parity", "--launcher", "torchrun")
    assert checks_of(command, tmp_path) == {"completes": "passed", "parity": "passed"}


def test_parity_under_slurm(verify, slurm, tmp_path):
    out = tmp_path / "it's $HOME"
    command = verify(out, "--checks", "parity", "--launcher", "slurm")
    assert checks_of(command, out, slurm) == {"completes": "passed", "parity": "passed"}
    assert "COMPLETED 2" in queue(slurm, "--states=all")


def test_a_job_that_slurm_would_refuse_is_a_usage_error(verify, slurm, tmp_path):
    command = verify(tmp_path, "--launcher", "slurm", "--slurm-args=--partition=absent")
    done = subprocess.run(command, env=slurm, capture_output=True, text=True)
    assert done.returncode == 4
    assert "invalid partition" in (done.stdout + done.stderr).lower()


def test_a_failure_on_one_node_ends_the_job(slurm, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\n[ "$SLURM_NODEID" = 0 ] && exec sleep 600\nexit 7\n')
    python.chmod(0o755)
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    job = Job(
        Target(str(python), "", {}, "cpu", "", (), ""), None, python, tmp_path, 2, 2, {}, {}, 1, tmp_path
    )
    running = SlurmLauncher(Settings(nnodes=2)).start(job)
    try:
        wait_for(lambda: running.poll() is not None, 30)
    finally:
        running.stop()
    assert running.started()
    assert running.poll() != 0
    assert queue(slurm) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("state", ["PENDING", "RUNNING"])
def test_a_signal_leaves_no_job_behind(verify, slurm, tmp_path, state, number):
    held = ["--slurm-args=--begin=now+1hour"] if state == "PENDING" else []
    options = ["--checks", "completes", "--launcher", "slurm", *held, "--", "--training.steps", "1000000"]
    with subprocess.Popen(verify(tmp_path, *options), env=slurm, stdout=subprocess.DEVNULL) as front:
        try:
            wait_for(lambda: queue(slurm) == [f"{state} 2"] or front.poll() is not None)
            if state == "RUNNING":
                wait_for(lambda: list(tmp_path.rglob("rank1.log")) or front.poll() is not None)
            assert front.poll() is None
            front.send_signal(number)
            assert front.wait(60) == (2 if number == signal.SIGINT else -number)
        finally:
            front.kill()
    if number == signal.SIGINT:
        assert queue(slurm) == []
    wait_for(lambda: not queue(slurm) and not processes_naming(tmp_path), 30)


def test_devices_that_slurm_does_not_know_are_refused_at_once(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    with pytest.raises(UsageError, match=r"Slurm would refuse the job.*(?i:gres)"):
        SlurmLauncher(Settings(backend="npu"))


@pytest.mark.parametrize("allocation", [[], ["salloc", "--nodes=2", "--exclusive"]], ids=["jobs", "steps"])
@pytest.mark.parametrize(("backend", "overlap"), [("npu", False), ("cpu", True)])
def test_launches_on_npus_never_share_a_node(slurm, tmp_path, monkeypatch, allocation, backend, overlap):
    python, seen = tmp_path / "python", tmp_path / "seen"
    python.write_text(
        f'#!/bin/sh\n[ "$SLURM_NODEID" = 1 ] || {{ echo in >>{seen}; sleep 3; echo out >>{seen}; }}\n'
    )
    python.chmod(0o755)
    job = Job(
        Target(str(python), "", {}, backend, "", (), ""), None, python, tmp_path, 2, 2, {}, {}, 1, tmp_path
    )
    if allocation:
        monkeypatch.setenv("SLURM_JOB_ID", "1")
    launch = shlex.join(srun_command(job, "name", ["--gres=none"]))
    subprocess.run([*allocation, "sh", "-c", f"{launch} & {launch}; wait"], env=slurm, check=True)
    assert seen.read_text().split() == (["in", "in", "out", "out"] if overlap else ["in", "out", "in", "out"])
