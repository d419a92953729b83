"""Did training start from the given weights, and move them? Reads safetensors without torch."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from titancheck.checks.verdict import Verdict

# numpy has no bfloat16, which is also why the safetensors package cannot do this reading for us.
_DTYPES = {"F32": ("float32", "<f4"), "F16": ("float16", "<f2"), "BF16": ("bfloat16", "<u2")}
_SAMPLE = 2**18  # values a tensor, evenly spread
# Unrelated weights score about 1/sqrt(values), which is under 0.002; the tiny recipe ends near 0.4.
LEAST_COSINE = 0.05

Stored = tuple[str, np.ndarray]


def compare_weights(start: Iterable[Path], end: Iterable[Path]) -> Verdict:
    before, after = _tensors(start), _tensors(end)
    if not after:
        return Verdict("weights", "failed", "the trainer wrote no Hugging Face checkpoint at its last step")
    for name, (_, values) in before.items():
        if name not in after or after[name][1].shape != values.shape:
            return Verdict("weights", "failed", f"the trainer's checkpoint lacks {name}, or reshapes it")
    moved, sums = 0, np.zeros(3)
    for name in before:
        old, new = _sample(before[name]), _sample(after[name])
        slack = 0 if before[name][0] == after[name][0] else _rounding(after[name][0], old)
        moved += bool((np.abs(new - old) > slack).any())
        if before[name][1].ndim > 1:  # norms start at 1 in any model, and so would always agree
            sums += old @ new, old @ old, new @ new
    if not np.isfinite(sums).all():
        return Verdict("weights", "failed", "the trained weights hold NaN or infinity")
    if not moved:
        detail = f"training changed none of the {len(before)} tensors\ncheck optimizer.lr and the schedule"
        return Verdict("weights", "failed", detail)
    cosine = sums[0] / (math.sqrt(sums[1] * sums[2]) or 1)
    if cosine < LEAST_COSINE:
        detail = (
            f"the trained weights are unrelated to the starting ones (cosine {cosine:.3f})\n"
            "the trainer did not load them, or the learning rate is far too high"
        )
        return Verdict("weights", "failed", detail)
    return Verdict(
        "weights", "passed", f"{moved} of {len(before)} tensors moved; cosine {cosine:.3f} to the start"
    )


def stored_dtype(files: Iterable[Path]) -> str:
    return next(iter(_tensors(files).values()))[0]


def _tensors(files: Iterable[Path]) -> dict[str, Stored]:
    tensors = {}
    for file in files:
        raw = np.memmap(file, np.uint8, "r")
        end = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8:end].tobytes())
        header.pop("__metadata__", None)
        for name, about in header.items():
            dtype, layout = _DTYPES[about["dtype"]]
            tensors[name] = (
                dtype,
                raw[end:][slice(*about["data_offsets"])].view(layout).reshape(about["shape"]),
            )
    return tensors


def _sample(stored: Stored) -> np.ndarray:
    dtype, values = stored
    picked = np.array(values.reshape(-1)[:: values.size // _SAMPLE | 1])
    if dtype == "bfloat16":
        picked = (picked.astype(np.uint32) << 16).view(np.float32)
    return picked.astype(np.float64)


def _rounding(dtype: str, values: np.ndarray) -> np.ndarray:
    """How far saving as `dtype` alone can move each value."""
    relative, least = {"float32": (0, 0), "float16": (2**-11, 2**-25), "bfloat16": (2**-8, 0)}[dtype]
    return np.abs(values) * relative + least
