"""`python -c <this file> cuda|npu` computes on every visible device, and prints what it found."""

import importlib
import json
import sys
from typing import Any


def probe(backend: str) -> dict[str, Any]:
    import torch

    if backend == "npu":
        importlib.import_module("torch_npu")
    module = getattr(torch, backend)
    if backend == "cuda" and not (torch.version.cuda or torch.version.hip):
        raise RuntimeError(f"torch {torch.__version__} is a build without CUDA")
    module.init()
    return {"devices": [_try_device(torch, module, backend, index) for index in range(module.device_count())]}


def _try_device(torch: Any, module: Any, backend: str, index: int) -> dict[str, Any]:
    try:
        module.set_device(index)
        free, total = module.mem_get_info(index)
        # A driver that lists a device may still lack kernels for it.
        ones = torch.ones(8, 8, device=f"{backend}:{index}")
        if (ones @ ones).sum().item() != 512:
            raise RuntimeError("a product of two matrices of ones came out wrong")
        return {"name": module.get_device_name(index), "free": free, "total": total}
    except Exception as error:
        return {"error": _describe(error)}


def _describe(error: BaseException) -> str:
    """The first line of each error in the chain: torch hides the missing library behind its own message."""
    line = f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
    return f"{line} <- {_describe(error.__cause__)}" if error.__cause__ else line


if __name__ == "__main__":
    try:
        found = probe(sys.argv[1])
    except Exception as error:
        found = {"error": _describe(error)}
    print("\n" + json.dumps(found))
