"""Every rank exited 0, every step ran, the numbers are finite, and the weights changed."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from titancheck.checks.trial import note_on_settings, plotted
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import RankRecords, Records
from titancheck.wording import kinds_of, some
from titancheck.worker.protocol import Building, Built, End, Error, Exit, Resolved, Start, Step


@dataclass(frozen=True)
class Flaw:
    text: str
    kind: Literal["crash", "blank", "numerics", "short"]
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


def judge(runs: Sequence[Records], expected_steps: Sequence[Sequence[int]] | None = None) -> Verdict:
    curve = {step: loss for records in runs for step, loss in records.curve("loss").items()}
    data = {"curves": {"case": plotted(curve)}} if curve else {}
    for index, records in enumerate(runs):
        if flaw := find_flaw(records) or (
            _other_steps(records, expected_steps[index]) if expected_steps else None
        ):
            where = f"{records.label}: " if len(runs) > 1 else ""
            return Verdict("completes", "failed", where + flaw.text, flaw.step, data=data)
    steps = sum(len(records.ranks[0].all(Step)) for records in runs)
    losses = f"; loss {curve[min(curve)]:.4f} to {curve[max(curve)]:.4f}" if curve else ""
    notes = tuple(
        dict.fromkeys(
            note
            for records in runs
            for note in (*records.ranks[0].the(Resolved).notes, *note_on_settings("the case", records))
        )
    )
    detail = f"{steps} steps on {len(runs[0].ranks)} ranks{losses}"
    return Verdict("completes", "passed", detail, notes=notes, data=data)


def _other_steps(records: Records, expected: Sequence[int]) -> Flaw | None:
    taken, wanted = sorted(records.ranks[0].by_step(Step)), sorted(expected)
    return (
        None
        if taken == wanted
        else Flaw(f"it took the steps {taken}, and expected_steps is {wanted}", "short")
    )


def _not_finite(rank: RankRecords) -> Flaw | None:
    start, end, flaw = rank.last(Start), rank.last(End), _bad_number(rank)
    if not start:
        return flaw
    # A buffer may be filled as the model first runs, so it counts if it stays blank or has done harm.
    buffers = (
        start.blank_buffers
        if flaw
        else [one for one in start.blank_buffers if end and one in end.blank_buffers]
    )
    for what, names in (("parameters", start.blank), ("buffers", buffers)):
        if names:
            kinds = kinds_of(names)
            text = f"{what} were never initialised on rank {rank.rank}, or start as NaN: {some(kinds)}"
            return Flaw(text, "blank", rank.rank)
    return flaw


def _bad_number(rank: RankRecords) -> Flaw | None:
    end = rank.last(End)
    for event in rank.all(Step):
        for value, words in (
            (event.local_loss, "loss"),
            (event.loss, "loss"),
            (event.grad_norm, "gradient norm"),
        ):
            if value is not None and not math.isfinite(value):
                return Flaw(f"the {words} is {value} on rank {rank.rank}", "numerics", rank.rank, event.step)
    if end and end.not_finite:
        text = f"weights are not finite on rank {rank.rank}: {some(end.not_finite)}"
        return Flaw(text, "numerics", rank.rank, end.step)
    return None


def _crash(records: Records) -> Flaw | None:
    if records.stopped:
        return Flaw(records.stopped, "crash")
    # A rank that a signal killed leaves no word, and the errors of the others are then its echoes.
    raised = sorted(
        (rank for rank in records.ranks if rank.last(Error)), key=lambda rank: rank.the(Error).time
    )
    exited = [rank for rank in records.ranks if (ending := rank.last(Exit)) and ending.code]
    if raised or exited:
        first = (raised or exited)[0]
        done = first.last(Step) or first.last(Start)
        how = f"raised {first.the(Error).text}" if raised else f"exited with code {first.the(Exit).code}"
        if (start := first.last(Start)) and start.blank_buffers and not first.last(End):
            how += f"\nthese buffers were never initialised: {some(start.blank_buffers)}"
        step = done.step + 1 if done and not first.last(End) else None
        return Flaw(f"rank {first.rank} {how}", "crash", first.rank, step)
    if records.exit_code:
        return Flaw(f"the launch ended with code {records.exit_code}", "crash")
    return None


def _shortfall(rank: RankRecords, stop_after: int | None) -> Flaw | None:
    def short(text: str, step: int | None = None) -> Flaw:
        return Flaw(f"rank {rank.rank} {text}", "short", rank.rank, step)

    resolved, start, end = rank.last(Resolved), rank.last(Start), rank.last(End)
    if not resolved:
        return short("exited 0 before it built a trainer, and never had torchtitan's parser read its config")
    if not rank.last(Building):
        return short(
            "exited 0 before it built a trainer: no object with train and train_step allocated a model"
        )
    if resolved.config.seed_checkpoint:
        return None if rank.last(Exit) else short("left without finishing")
    if not (start and rank.last(Built)):
        return short("exited 0 before training began")
    wanted = range(start.step + 1, min(resolved.config.steps, stop_after or sys.maxsize) + 1)
    steps = rank.by_step(Step)
    if missing := [step for step in wanted if step not in steps]:
        return short(f"exited 0 after {len(wanted) - len(missing)} of {len(wanted)} steps", missing[0])
    if not (end and rank.last(Exit)):
        return short("exited 0 without finishing its training loop")
    if not wanted:
        text = f"took no step: it starts at step {wanted.start} of {resolved.config.steps}"
        return None if stop_after else short(text)
    for step, event in steps.items():
        if event.grad_norm is None or (event.local_loss is None and event.loss is None):
            return short("computed no loss or no gradient norm", step)
    return None if end.changed else short("ended with the weights that it started with")
