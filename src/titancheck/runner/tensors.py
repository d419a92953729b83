"""The tensors that a check compared, for a person who is looking for the fault."""

import math
import os
from pathlib import Path

import numpy as np

from titancheck.checks.comparison.tensors import KINDS, tensors_at
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError, did_you_mean
from titancheck.launch.records import read_records
from titancheck.report import store
from titancheck.worker.protocol import Tensors

Named = dict[str, np.ndarray]


def load_tensors(
    case: str | os.PathLike[str], check: str | None = None, step: int | None = None, kind: str = "gradient"
) -> tuple[Named, Named]:
    """The case's tensors and the other side's, by parameter. `case` is its folder, OUT/NAME.

    By default they are those of the first check that failed, at the first step that differs.
    """
    folder = Path(case).absolute()
    results = [one for one in store.load(folder.parent).cases if one.name == folder.name]
    verdicts = [one for result in results for one in result.checks if "sides" in one.data]
    if not (fitting := [one for one in verdicts if check in (None, one.name)]):
        have = ", ".join(one.name for one in verdicts) or "no check"
        raise UsageError(f"{folder} holds tensors of {have}. parity, oracle and unchanged keep them.")
    return both_sides(folder, min(fitting, key=lambda one: one.status != "failed"), step, kind)


def both_sides(
    case: Path, verdict: Verdict, step: int | None = None, kind: str = "gradient"
) -> tuple[Named, Named]:
    if kind not in KINDS:
        raise UsageError(f"unknown kind '{kind}'. {did_you_mean(kind, KINDS)}")
    ours, other = (
        _side(case / "runs" / name, step or verdict.step or 1, kind) for name in verdict.data["sides"]
    )
    return ours, other


def _side(folder: Path, step: int, kind: str) -> Named:
    if not (ranks := len(list(folder.glob("rank*.jsonl")))):
        raise UsageError(f"{folder} holds no records. Run the case again.")
    records = read_records(folder.name, folder, ranks)
    if step not in (steps := records.ranks[0].by_step(Tensors)):
        raise UsageError(f"there is no step {step}. Choose from 1 to {max(steps)}.")
    found = {name: one for (its_kind, name), one in tensors_at(records, step).items() if its_kind == kind}
    return {
        name: one.copies[0].reshape(one.shape if one.copies[0].size == math.prod(one.shape) else -1)
        for name, one in found.items()
    }
