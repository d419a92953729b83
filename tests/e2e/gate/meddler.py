"""Imported by the real trainer through --experimental.custom_import; does what MEDDLE names."""

import atexit
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

RANK = os.environ.get("RANK")


def in_the_first_step(action):
    register_optimizer_step_pre_hook(lambda optimizer, *_: action(optimizer))


def raise_on_rank_1():
    def fail(_):
        raise ValueError("planted <script>]]> on one rank")

    if RANK == "1":
        in_the_first_step(fail)


def nan():
    def poison(optimizer):
        with torch.no_grad():
            optimizer.param_groups[0]["params"][-1].mul_(float("nan"))

    in_the_first_step(poison)


def skip_the_norms_initialisation():
    torch.nn.RMSNorm.reset_parameters = lambda _: None


def exit_0_early():
    in_the_first_step(lambda _: sys.exit(0))


def say_error():
    print("ERROR Traceback (most recent call last): nan, and the run is healthy")


def lose_lease():
    raise RuntimeError("storage lease 7f expired")


def show_environment():
    Path(os.environ["SHOW"] + RANK).write_text(json.dumps(dict(os.environ)))


def show_environment_and_leave_a_child():
    """The child finishes its work after the trainer has, as the writer of a checkpoint may."""

    def finish_late():
        exiting.wait()
        time.sleep(0.3)
        Path(os.environ["SHOW"] + "-child" + RANK).touch()

    show_environment()
    context = multiprocessing.get_context("fork")
    exiting = context.Event()
    context.Process(target=finish_late).start()
    atexit.register(exiting.set)


def hang():
    Path(os.environ["SHOW"] + RANK).write_text(str(os.getpid()))
    time.sleep(3600)


if RANK and "MEDDLE" in os.environ:
    globals()[os.environ["MEDDLE"]]()
