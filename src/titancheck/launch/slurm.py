"""A Slurm job for every launch, with one torchrun agent on each of its nodes.

srun submits the job, waits in the queue, and relays its output and exit code. It cancels the job when it is
ended, so the guard that outlives titancheck clears the queue as well.
"""

import os
import shlex
import shutil
import subprocess
import time
import uuid
from collections.abc import Sequence

from titancheck.errors import UsageError
from titancheck.launch.job import Job, Running
from titancheck.launch.nodes import require_shared
from titancheck.launch.supervisor import Supervised
from titancheck.launch.torchrun import torchrun_command
from titancheck.plan.settings import Settings

PATIENCE_SECONDS = 30
STARTED = "slurm-job-id"
_HEAD = "@HEAD@"
# The first node's address as Slurm knows it: its name need not resolve.
_FIND_HEAD = (
    'first=$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)\n'
    "head=$(scontrol show node \"$first\" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')"
)
_DEVICE_REQUESTS = {"cuda": "--gres=gpu:{}", "npu": "--gres=npu:{}"}
_SHARING = ("--exclusive", "--oversubscribe", "--overlap", "--exact")


def node_script(job: Job) -> str:
    lines = [
        require_shared(job),
        f'echo "$SLURM_JOB_ID" > {shlex.quote(str(job.folder / STARTED))}',
        _FIND_HEAD,
        "case $SLURM_NODEID in",
    ]
    for node in range(job.nnodes):
        words = (
            shlex.quote(word).replace(_HEAD, '"${head:-$first}"')
            if word.endswith(f"={_HEAD}")
            else shlex.quote(word)
            for word in torchrun_command(job, node, _HEAD)
        )
        lines.append(f"{node}) exec {' '.join(words)} ;;")
    return "\n".join([*lines, "esac", "exit 1"])


def _request(backend: str, ranks: int, own: Sequence[str]) -> list[str]:
    """What each node is asked for. `own` are the user's options, which win."""
    wishes = [f"--cpus-per-task={ranks}"]
    if backend == "npu" and not any(word.startswith(_SHARING) for word in own):
        # Slurm counts NPUs, but tells no step which are its own. Two launches on a node would share them.
        wishes = ["--whole" if "SLURM_JOB_ID" in os.environ else "--exclusive"]
    names_devices = any(word.startswith(("--gres", "--gpus", "-G", "--tres-per")) for word in own)
    if backend in _DEVICE_REQUESTS and not names_devices:
        wishes.append(_DEVICE_REQUESTS[backend].format(ranks))
    return [*wishes, *own]


def srun_command(job: Job, name: str, own: Sequence[str]) -> list[str]:
    """The user's options may change what is asked for, but not the job's shape."""
    return [
        *("srun", *_request(job.target.backend, job.ranks // job.nnodes, own)),
        *(f"--job-name={name}", f"--nodes={job.nnodes}", f"--ntasks={job.nnodes}", "--ntasks-per-node=1"),
        *("--kill-on-bad-exit=1", "--export=ALL", "--input=none", f"--chdir={job.cwd}"),
        *("sh", "-c", node_script(job)),
    ]


class SlurmJob:
    def __init__(self, job: Job, own: Sequence[str]) -> None:
        self._name = f"titancheck-{uuid.uuid4().hex[:12]}"
        self._started = job.folder / STARTED
        self._srun = Supervised(srun_command(job, self._name, own), job.log, job.env, job.cwd)

    def poll(self) -> int | None:
        return self._srun.poll()

    def started(self) -> bool:
        return self._started.exists()

    def stop(self) -> None:
        clean = self._srun.poll() == 0
        self._srun.stop()
        if not clean:  # srun may have died before it could cancel
            _slurm("scancel", f"--name={self._name}")
            deadline = time.monotonic() + PATIENCE_SECONDS
            while (
                _slurm("squeue", "--noheader", f"--name={self._name}").stdout and time.monotonic() < deadline
            ):
                time.sleep(0.5)


class SlurmLauncher:
    def __init__(self, settings: Settings) -> None:
        if not shutil.which("srun"):
            raise UsageError(
                "--launcher slurm needs srun on PATH. Run on a login node, or install slurm-client."
            )
        self._own = settings.slurm_args
        # Inside an allocation, srun starts steps, which cannot be tried out.
        if "SLURM_JOB_ID" not in os.environ:
            least = _request(settings.backend, 1, self._own)
            tried = _slurm("srun", *least, f"--nodes={settings.nnodes}", "--test-only", "true")
            if tried.returncode:
                raise UsageError(
                    f"Slurm would refuse the job: {'; '.join(tried.stderr.strip().splitlines()[:3])}. "
                    "Check 'sinfo', --nnodes and --slurm-args."
                )

    def start(self, job: Job) -> Running:
        return SlurmJob(job, self._own)

    def close(self) -> None:
        pass


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_SECONDS,
            start_new_session=True,  # a second Ctrl-C must not cut a cancellation short
        )
    except (OSError, subprocess.TimeoutExpired):
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} gave no answer")
