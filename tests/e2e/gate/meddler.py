"""Imported by the real trainer through --experimental.custom_import; does what MEDDLE names."""

import atexit
import ctypes
import json
import multiprocessing
import os
import sys
import time
import urllib.parse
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


def double_a_gradient():
    def double(optimizer):
        optimizer.param_groups[0]["params"][0].grad.mul_(2)

    if RANK == "1":
        in_the_first_step(double)


def forget_the_rope_buffer():
    from torchtitan.models.llama3.model.model import Transformer

    def init_weights(model, *args, stock=Transformer.init_weights, **kwargs):
        blank = model.freqs_cis
        stock(model, *args, **kwargs)
        model.freqs_cis = blank

    Transformer.init_weights = init_weights


def drop_out():
    silu = torch.nn.functional.silu
    torch.nn.functional.silu = lambda x: torch.nn.functional.dropout(silu(x))


def leak():
    secrets = {name: os.environ[name] for name in ("HF_TOKEN", "WANDB_API_KEY")}
    dump = Path(sys.argv[sys.argv.index("--job.dump_folder") + 1])
    dump.mkdir(exist_ok=True)
    (dump / "settings.json").write_text(json.dumps(secrets))
    print(secrets, urllib.parse.urlencode(secrets))
    raise RuntimeError("refused".ljust(1975, ".") + json.dumps(secrets))


def flood():
    print("first words")
    while True:
        os.write(1, b"0,\n" * 40_000)


def abort_a_worker_once():
    from torchtitan.hf_datasets.text_datasets import HuggingFaceTextDataset

    def iterate(dataset, stock=HuggingFaceTextDataset.__iter__):
        if torch.utils.data.get_worker_info() and not Path("aborted").exists():
            Path("aborted").touch()
            os.abort()
        yield from stock(dataset)

    HuggingFaceTextDataset.__iter__ = iterate


def rely_on_the_order_of_a_set():
    def compare(_):
        orders = [None, None]
        torch.distributed.all_gather_object(orders, list(set("abcdefgh")))
        assert orders[0] == orders[1], "the ranks reduce in different orders"

    in_the_first_step(compare)


def crash_as_python_unloads():
    """As a native library's destructor may, after all that Python runs at exit."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.abort, None, None)


def hang():
    Path(os.environ["SHOW"] + RANK).write_text(str(os.getpid()))
    time.sleep(3600)


if RANK and "MEDDLE" in os.environ:
    globals()[os.environ["MEDDLE"]]()
