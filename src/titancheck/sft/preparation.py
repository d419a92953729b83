"""The prepare stage, as the controlling process sees it."""

import json
import sys
import threading
from pathlib import Path
from typing import Any

from titancheck.checks.verdict import Verdict
from titancheck.errors import ExitCode, UsageError
from titancheck.sft.processes import StageFailed, ending, running
from titancheck.sft.recipe import Recipe

SAMPLES, HELD_OUT = "samples", "held_out"
FILES = ("model", SAMPLES, HELD_OUT, "games.jsonl", "summary.json")


def run_prepare(
    recipe: Recipe, model: Path | None, seq_len: int, folder: Path, cancel: threading.Event
) -> Verdict:
    options = {"model": model, "data": recipe.data, "games": recipe.games, "seed": recipe.seed}
    options |= {"folder": folder, "seq_len": seq_len}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    log = folder / "test.log"
    command = [
        sys.executable,
        "-P",
        "-m",
        "titancheck.sft.prepare",
        *flags,
        *([] if recipe.env else ["--hold_out"]),
    ]
    with running(command, log, {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, cancel) as process:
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
    if summary["held_out"]:
        notes.append(
            f"{len(summary['held_out'])} of the conversations are held out; prepare/summary.json lists them"
        )
    notes.append(f"the first sample, with its trained tokens marked: {summary['marked']}")
    return Verdict("samples", "passed", detail, notes=tuple(notes))
