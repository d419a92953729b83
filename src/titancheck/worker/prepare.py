"""Makes this interpreter ready to import a stack on a backend."""

import importlib
import os

from .protocol import Subject
from .titan import models


def prepare(backend: str, uses_npu: bool) -> None:
    """Call before torchtitan is imported. Starts no device and no thread, so a fork may follow."""
    emulate(backend, uses_npu)
    if uses_npu:
        importlib.import_module("torchtitan_npu")


def emulate(backend: str, uses_npu: bool) -> None:
    if backend != "npu":
        # A torch-npu without CANN would break `import torch`.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    if backend == "cpu":
        from . import cpu

        cpu.install()
    if backend == "cpu" and uses_npu:
        from . import npu

        npu.install()


def load_stack(subject: Subject) -> None:
    """Import the stack with its usual models."""
    prepare(subject.backend, subject.uses_npu)
    importlib.import_module("torchtitan.train")
    models.offer_tiny_flavours()
