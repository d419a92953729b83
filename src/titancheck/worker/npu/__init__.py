"""A stand-in for `torch_npu`, so that an unmodified torchtitan-npu trains on the CPU.

Importing this package imports no torch. docs/emulation.md says what a pass over it proves.
"""

import os
from collections import Counter

from ..protocol import ADDED_OPERATORS

# Emulated operator calls in this process, by name.
calls: Counter[str] = Counter()

# Set to 1, it lets operators that take only 16-bit floats compute in float32 or float64 too. An NPU would
# refuse those calls, but a comparison of gradients needs the digits.
ANY_FLOAT = "TITANCHECK_NPU_ANY_FLOAT"


def install() -> None:
    """Call after `cpu.install()` and before `import torchtitan_npu`. Idempotent, and starts no thread."""
    import sys

    from . import added, runtime, standin

    present = sys.modules.get("torch_npu")
    if present is None:
        runtime.adapt_torch()
        if files := os.environ.get(ADDED_OPERATORS):
            added.load(files.split(os.pathsep))
        standin.register()
    elif not getattr(present, "EMULATED", False):
        raise RuntimeError(
            "the real torch_npu is already imported, so it cannot be emulated. "
            "Set TORCH_DEVICE_BACKEND_AUTOLOAD=0 before torch is imported, or use the npu backend."
        )
