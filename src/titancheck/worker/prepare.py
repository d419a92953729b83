"""Makes this interpreter ready to import a stack on a backend."""

import importlib
import os


def prepare(backend: str, uses_npu: bool) -> None:
    """Call before torchtitan is imported. Starts no device and no thread, so a fork may follow."""
    if backend != "npu":
        # A torch-npu without CANN would break `import torch`.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    if backend == "cpu":
        from . import cpu

        cpu.install()
    if backend == "cpu" and uses_npu:
        from . import npu

        npu.install()
    if uses_npu:
        importlib.import_module("torchtitan_npu")
