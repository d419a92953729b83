"""What each node is told to run, through a real shell, with stand-ins for Slurm, ssh and Python."""

import os
import subprocess
from dataclasses import replace

import pytest

from titancheck.errors import UsageError
from titancheck.launch.job import Job
from titancheck.launch.slurm import SlurmLauncher, node_script, srun_command
from titancheck.launch.ssh import SshLauncher, ssh_command
from titancheck.launch.torchrun import node_placement, torchrun_command
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target

PROGRAMS = {
    "python": 'printf "%s\\n" "$0" "$@" ${NOTE:+"$NOTE"}',
    "scontrol": '[ "$2" = node ] && echo " NodeAddr=address-of-$3 Port=1" || printf "n1\\nn2\\n"',
    "ssh": 'for last; do :; done; exec sh -c "$last"',
}


@pytest.fixture
def job(tmp_path, monkeypatch):
    folder = tmp_path / "it's $(here) @HEAD@"
    folder.mkdir()
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (folder / "spec.json").touch()
    target = Target(str(tmp_path / "python"), "3.11", {}, "cuda", "", (), "")
    return Job(
        target, Stack("s", "s", "1", (), False), folder / "spec.json", folder, 4, 2, {}, {}, 2345, folder
    )


def on_node(job, node):
    env = {**os.environ, "SLURM_NODEID": str(node)}
    return subprocess.run(["sh", "-c", node_script(job)], env=env, capture_output=True, text=True)


def test_a_slurm_node_joins_the_first_one(job):
    assert on_node(job, 1).stdout.splitlines() == torchrun_command(job, 1, "address-of-n1")


def test_a_node_without_the_shared_folder_says_so(job):
    job.spec.unlink()
    done = on_node(job, 0)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"cannot see {job.spec}" in done.stderr


def test_a_users_request_for_devices_replaces_ours(job):
    assert "--gres=gpu:2" in srun_command(job, "name", ["-p", "debug"])
    assert "--gres=gpu:2" not in srun_command(job, "name", ["--gpus-per-node=a100:2"])


def test_a_launch_on_npus_has_its_nodes_to_itself(job, monkeypatch):
    job = replace(job, target=replace(job.target, backend="npu"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert srun_command(job, "name", [])[1:3] == ["--exclusive", "--gres=npu:2"]
    assert "--exclusive" not in srun_command(job, "name", ["--oversubscribe"])
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert srun_command(job, "name", [])[1:3] == ["--whole", "--gres=npu:2"]


def test_ssh_carries_words_and_variables_whole_and_takes_turns(job):
    launcher = SshLauncher(Settings(nnodes=1, hosts=("me@first",)))
    job = replace(job, nnodes=1, env={"NOTE": "a 'b' $c"})
    for _ in range(2):
        running = launcher.start(job)
        assert running._agents[0].wait(20) == 0
        running.stop()
        running.stop()
    assert job.log.read_text().splitlines() == [*torchrun_command(job, 0, "first"), "a 'b' $c"] * 2


def test_no_variable_is_on_sshs_command_line(job):
    job = replace(job, env={"NOTE": "private"})
    assert "private" not in " ".join(ssh_command(job, 0, Settings(hosts=("first",))))


def test_agents_on_one_host_share_out_its_devices(job):
    job = replace(job, placement={"CUDA_VISIBLE_DEVICES": "7,2,5,0", "OTHER": "1,2,3"})
    assert node_placement(job, 1) == {"CUDA_VISIBLE_DEVICES": "5,0", "OTHER": "1,2,3"}


def test_launchers_that_cannot_work(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="needs srun"):
        SlurmLauncher(Settings())
    with pytest.raises(UsageError, match="--nnodes is 1 and --hosts names 2"):
        SshLauncher(Settings(hosts=("a", "b")))
