"""One torchrun agent on each named host, reached over ssh, for machines that have no scheduler."""

import base64
import os
import shlex
import shutil
import sys
import threading

from titancheck.errors import UsageError
from titancheck.launch.job import Agents, Job, Running
from titancheck.launch.nodes import require_shared
from titancheck.launch.supervisor import GRACE_SECONDS, GUARD, Supervised
from titancheck.launch.torchrun import torchrun_command
from titancheck.plan.settings import Settings
from titancheck.plan.visibility import only_devices

# ssh carries no environment. These say where the code is; what differs by node belongs in its own shell's.
CARRIED = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"),
    *("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_AICPU_PATH", "ASCEND_TOOLKIT_HOME"),
)
# Sends the variables down ssh's input, since other users can read a command line. It then keeps that
# input open for as long as ssh lives: the remote guard ends the ranks when it closes.
_SENT = "TITANCHECK_SSH_INPUT"
_HOLD_INPUT = (
    f"import os, subprocess as s, sys; line = os.environb.pop(b'{_SENT}'); "
    "ssh = s.Popen(sys.argv[1:], stdin=s.PIPE); ssh.stdin.write(line + b'\\n'); ssh.stdin.flush(); "
    "sys.exit(ssh.wait())"
)
_TAKE_VARIABLES = 'read -r line && eval "$(printf %s "$line" | base64 -d)"'


def ssh_input(job: Job, settings: Settings) -> dict[str, str]:
    env = {name: os.environ[name] for name in CARRIED if name in os.environ}
    if settings.devices:
        env |= only_devices(job.target.backend, settings.devices)
    exports = shlex.join(
        ["export", *(f"{name}={value}" for name, value in {**env, **job.env, **job.placement}.items())]
    )
    return {_SENT: base64.b64encode(os.fsencode(exports)).decode()}


def ssh_command(job: Job, node: int, settings: Settings) -> list[str]:
    agent = [
        *(sys.executable, "-P", str(GUARD), str(GRACE_SECONDS), ""),
        *torchrun_command(job, node, settings.hosts[0].rpartition("@")[2]),
    ]
    enter = f"{_TAKE_VARIABLES} && cd {shlex.quote(str(job.cwd))}"
    return [
        *(sys.executable, "-I", "-c", _HOLD_INPUT),
        *("ssh", *settings.ssh_args, "-T", "-o", "BatchMode=yes", "--", settings.hosts[node]),
        shlex.join(["sh", "-c", f"{require_shared(job)}; {enter} && exec {shlex.join(agent)}"]),
    ]


class _ExclusiveAgents(Agents):
    """No pool knows the hosts' devices, so one job at a time has them."""

    def __init__(self, agents: list[Supervised], turn: threading.Lock) -> None:
        super().__init__(agents)
        self._turns = [turn]

    def stop(self) -> None:
        super().stop()
        if self._turns:
            self._turns.pop().release()


class SshLauncher:
    def __init__(self, settings: Settings) -> None:
        if len(settings.hosts) != settings.nnodes:
            raise UsageError(
                f"--launcher ssh needs a host for each node, but --nnodes is {settings.nnodes} and "
                f"--hosts names {len(settings.hosts)}. Write, for example, --nnodes 2 --hosts first,second."
            )
        if not shutil.which("ssh"):
            raise UsageError("--launcher ssh needs ssh on PATH. Install openssh-client.")
        self._settings, self._turn = settings, threading.Lock()

    def start(self, job: Job) -> Running:
        commands = [ssh_command(job, node, self._settings) for node in range(job.nnodes)]
        env = {**job.env, **ssh_input(job, self._settings)}  # the guard masks what is secret in job.env
        self._turn.acquire()
        try:
            return _ExclusiveAgents([Supervised(command, job.log, env) for command in commands], self._turn)
        except BaseException:
            self._turn.release()
            raise

    def close(self) -> None:
        pass
