"""Every rank exited 0, every step ran, the numbers are finite, and the weights changed."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from titancheck.checks.trial import plotted, some
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import RankRecords, Records


@dataclass(frozen=True)
class Flaw:
    text: str
    kind: str  # "crash", "blank", "numerics" or "short"
    rank: int | None = None
    step: int | None = None


def find_flaw(records: Records, stop_after: int | None = None) -> Flaw | None:
    # A NaN comes first: it is often the cause of what follows, and is never worth a retry.
    numbers = [flaw for rank in records.ranks if (flaw := _not_finite(rank))]
    if numbers:
        return min(numbers, key=lambda flaw: flaw.step or 0)
    if crash := _crash(records):
        return crash
    return next((flaw for rank in records.ranks if (flaw := _shortfall(rank, stop_after))), None)


def judge(runs: Sequence[Records]) -> Verdict:
    curve = {step: loss for records in runs for step, loss in records.curve("loss").items()}
    data = {"curves": {"case": plotted(curve)}} if curve else {}
    for records in runs:
        if flaw := find_flaw(records):
            where = f"{records.label}: " if len(runs) > 1 else ""
            return Verdict("completes", "failed", where + flaw.text, flaw.step, data=data)
    steps = sum(len(records.ranks[0].all("step")) for records in runs)
    losses = f"; loss {curve[min(curve)]:.4f} to {curve[max(curve)]:.4f}" if curve else ""
    notes = tuple(dict.fromkeys(note for records in runs for note in records.facts.get("notes", ())))
    detail = f"{steps} steps on {len(runs[0].ranks)} ranks{losses}"
    return Verdict("completes", "passed", detail, notes=notes, data=data)


def _not_finite(rank: RankRecords) -> Flaw | None:
    if names := rank.one("start").get("blank"):
        # One name for all layers, or those of the first few would hide the rest.
        kinds = list(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name) for name in names))
        text = f"parameters were never initialised on rank {rank.rank}, or start as NaN: {some(kinds)}"
        return Flaw(text, "blank", rank.rank)
    for event in rank.all("step"):
        for key, words in (("local_loss", "loss"), ("loss", "loss"), ("grad_norm", "gradient norm")):
            if event[key] is not None and not math.isfinite(event[key]):
                return Flaw(
                    f"the {words} is {event[key]} on rank {rank.rank}", "numerics", rank.rank, event["step"]
                )
    if names := rank.one("end").get("not_finite"):
        return Flaw(
            f"weights are not finite on rank {rank.rank}: {some(names)}",
            "numerics",
            rank.rank,
            rank.one("end")["step"],
        )
    return None


def _crash(records: Records) -> Flaw | None:
    if records.stopped:
        return Flaw(records.stopped, "crash")
    # A rank that a signal killed leaves no word, and the errors of the others are then its echoes.
    raised = sorted(
        (rank for rank in records.ranks if rank.one("error")), key=lambda rank: rank.one("error")["time"]
    )
    exited = [rank for rank in records.ranks if rank.one("exit").get("code")]
    if raised or exited:
        first = (raised or exited)[0]
        step = first.one("step").get("step", first.one("start").get("step"))
        step = None if step is None or first.one("end") else step + 1
        how = (
            f"raised {first.one('error')['text']}"
            if raised
            else f"exited with code {first.one('exit')['code']}"
        )
        return Flaw(f"rank {first.rank} {how}", "crash", first.rank, step)
    if records.exit_code:
        return Flaw(f"the launch ended with code {records.exit_code}", "crash")
    return None


def _shortfall(rank: RankRecords, stop_after: int | None) -> Flaw | None:
    def short(text: str, step: int | None = None) -> Flaw:
        return Flaw(f"rank {rank.rank} {text}", "short", rank.rank, step)

    config = rank.one("built").get("config")
    if not config:
        return short("exited 0 before it built a trainer")
    if config.get("checkpoint.create_seed_checkpoint"):
        return None if rank.one("exit") else short("left without finishing")
    if not rank.one("start"):
        return short("exited 0 before training began")
    wanted = range(
        rank.one("start")["step"] + 1, min(config["training.steps"], stop_after or sys.maxsize) + 1
    )
    steps = rank.by_step("step")
    if missing := [step for step in wanted if step not in steps]:
        return short(f"exited 0 after {len(wanted) - len(missing)} of {len(wanted)} steps", missing[0])
    if not (rank.one("end") and rank.one("exit")):
        return short("exited 0 without finishing its training loop")
    if not wanted:
        return (
            None
            if stop_after
            else short(f"took no step: it starts at step {wanted.start} of {config['training.steps']}")
        )
    for step, event in steps.items():
        if event["grad_norm"] is None or (event["local_loss"] is None and event["loss"] is None):
            return short("computed no loss or no gradient norm", step)
    return None if rank.one("end")["changed"] else short("ended with the weights that it started with")
