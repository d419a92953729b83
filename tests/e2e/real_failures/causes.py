"""Imported by the real trainer through --experimental.custom_import; plants what FAULT names."""

import functools
import os

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torchtitan.hf_datasets import text_datasets


def data_runs_out():
    make = text_datasets.HuggingFaceTextDataset.__init__
    text_datasets.HuggingFaceTextDataset.__init__ = functools.wraps(make)(
        lambda self, *args, **options: make(self, *args, **options | {"infinite": False})
    )


def shapes_differ():
    def report_statistics(*_):
        torch.distributed.all_reduce(torch.ones(64 + 64 * torch.distributed.get_rank()))

    register_optimizer_step_pre_hook(report_statistics)


def calls_differ():
    def wait_on_rank_0_only(*_):
        if torch.distributed.get_rank() == 0:
            torch.distributed.barrier()

    register_optimizer_step_pre_hook(wait_on_rank_0_only)


if "RANK" in os.environ:
    globals()[os.environ["FAULT"]]()
