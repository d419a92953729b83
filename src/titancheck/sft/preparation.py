"""The prepare stage, as the controlling process sees it."""

import json
import sys
from pathlib import Path
from typing import Any

from titancheck.checks.verdict import Verdict
from titancheck.errors import ExitCode, UsageError
from titancheck.launch.supervisor import Supervised
from titancheck.sft.failure import StageFailed, ending
from titancheck.sft.recipe import Recipe


def run_prepare(recipe: Recipe, model: Path | None, seq_len: int, folder: Path) -> Verdict:
    options = {"model": model, "data": recipe.data, "games": recipe.games, "seed": recipe.seed}
    options |= {"folder": folder, "seq_len": seq_len}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    log = folder / "test.log"
    command = [sys.executable, "-P", "-m", "titancheck.sft.prepare", *flags]
    with Supervised(command, log, {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}) as process:
        code = process.wait(recipe.timeout)
    if code == ExitCode.USAGE_ERROR:
        raise UsageError(read_summary(folder)["error"])
    if code != 0:
        raise StageFailed(f"preparing the model and the data {ending(code, recipe.timeout)}", log)
    return describe(read_summary(folder), seq_len)


def read_summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "summary.json").read_bytes())


def describe(summary: dict[str, Any], seq_len: int) -> Verdict:
    cut, dropped = summary["cut"], summary["dropped"]
    detail = (
        f"{summary['conversations']:,} conversations make {summary['samples']:,} samples, "
        f"{len(cut):,} cut and {len(dropped):,} dropped; {summary['trained_tokens']:,} of "
        f"{summary['tokens']:,} tokens are trained; the model has {summary['parameters']:,} parameters"
    )
    notes = []
    if cut or dropped:
        notes.append(
            f"training.seq_len is {seq_len} and the longest sample needs {summary['longest']}. The first "
            f"that did not fit is from {(cut or dropped)[0]}; prepare/summary.json lists them all"
        )
    if summary["untied"]:
        notes.append("the output layer was tied to the embedding, and is trained as a copy of its own")
    return Verdict("samples", "passed", detail, notes=tuple(notes))
