"""What a plugin imports. These names stay; the modules behind them may move."""

from titancheck.checks.trial import Check, Trial, Variant
from titancheck.checks.verdict import Verdict
from titancheck.launch.job import Job, Launcher, Running
from titancheck.launch.records import Records
from titancheck.launch.supervisor import Supervised
from titancheck.launch.torchrun import torchrun_command
from titancheck.runner.registry import Registry
from titancheck.runner.tensors import load_tensors
from titancheck.worker.protocol import Intents

__all__ = [
    "Check",
    "Intents",
    "Job",
    "Launcher",
    "Records",
    "Registry",
    "Running",
    "Supervised",
    "Trial",
    "Variant",
    "Verdict",
    "load_tensors",
    "torchrun_command",
]
