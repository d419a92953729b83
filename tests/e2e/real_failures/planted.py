"""Imported by the real trainer through --experimental.custom_import; causes the fault that FAULT names."""

import os
import signal
import sys
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

RANK = os.environ.get("RANK")


def on_rank_1_in_the_first_step(action):
    if RANK == "1":
        register_optimizer_step_pre_hook(lambda *_: action())


def import_error():
    on_rank_1_in_the_first_step(lambda: __import__("a_module_that_is_not_installed"))


def killed():
    on_rank_1_in_the_first_step(lambda: os.kill(os.getpid(), signal.SIGKILL))


def hung():
    def never_returns():
        time.sleep(3600)

    on_rank_1_in_the_first_step(never_returns)


def taken_port():
    """In the first attempt only, rank 0 hosts the store itself, on a port that the test holds."""
    tried = Path(os.environ["SCRATCH"], "tried")
    if RANK == "0" and not tried.exists():
        tried.touch()
        os.environ.update(MASTER_PORT=os.environ["TAKEN_PORT"], TORCHELASTIC_USE_AGENT_STORE="False")


def truncated_checkpoint():
    if RANK == "0":
        for shard in Path(os.environ["DUMP"]).rglob("*.distcp"):
            os.truncate(shard, shard.stat().st_size // 2)


def full_disk():
    """Every write to /dev/full fails as it does on a full disk."""
    if RANK == "1":
        shard = Path(os.environ["DUMP"], "checkpoint/step-4/__1_0.distcp")
        shard.parent.mkdir(parents=True)
        shard.symlink_to("/dev/full")


if "--job.dump_folder" in sys.argv:  # preflight imports this module too
    globals()[os.environ["FAULT"]]()
