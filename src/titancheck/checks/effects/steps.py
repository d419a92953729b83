"""What a step does to the weights: clipping, the schedule, the optimizer's update and MoE's balancing."""

from dataclasses import replace

import numpy as np

from titancheck.checks.comparison.compare import differs, distance, norm
from titancheck.checks.effects.definitions import DECAYS, AdamState, bias_update, factor_at
from titancheck.checks.findings import Findings, Flaws
from titancheck.checks.metrics import Span, gradient_norms, norm_tolerance
from titancheck.checks.noise import BFLOAT16, FLOAT32, OF_A_SUM
from titancheck.launch.records import RankRecords, Records
from titancheck.wording import some
from titancheck.worker.protocol import Adam, Declared, Schedule, Start, Step, Update


def judge(records: Records, found: Findings) -> None:
    schedule = records.run.schedule
    if not (schedule and schedule.decay_type in DECAYS):
        found.notes.append("this trainer's schedule is unknown, so neither it nor the updates were judged")
    elif found.judge("the learning rate follows its schedule", _schedule(records, schedule)):
        _updates(records, schedule, found)
    if frozen := {name for rank in records.ranks for name in rank.the(Declared).frozen}:
        found.judge(f"{len(frozen)} frozen parameters stay as they are", _frozen(records))
    size = records.ranks[0].the(Declared).balance
    if size and any(rank.the(Update).biases for rank in records.ranks):
        found.judge("the balancing bias follows the experts' load", _balance(records, size))


def clipping(records: Records, found: Findings) -> bool:
    """False if no gradient was large enough to show whether it would be clipped."""
    most, norms = records.run.max_norm, gradient_norms(records)
    if most is None:
        return True
    if not norms:
        found.fail(f"max_norm is {most:g}, and no gradient was clipped: none is left after the backward pass")
        return True
    reached = any(least > most for least, _ in norms.values())
    holds = (
        f"gradients above a norm of {most:g} are clipped"
        if reached
        else f"gradients below a norm of {most:g} stay whole"
    )
    return not found.judge(holds, _clipped(records, most, norms)) or reached


def _clipped(records: Records, most: float, norms: dict[int, Span]) -> Flaws:
    tolerance = norm_tolerance(records)
    for step, span in norms.items():
        least, largest = sorted(min(1, most / (one + 1e-6)) for one in span)
        updates = (rank.by_step(Update)[step] for rank in records.ranks)
        for name, moved in (item for update in updates for item in update.parameters.items()):
            if len(moved.clipped) != len(moved.gradient):
                yield f"the gradient of {name} came or went between clipping and the optimizer", step
                continue
            ratio = distance(np.array(moved.clipped), np.array(moved.gradient), 1e-20)[1]
            if np.isfinite(ratio) and differs(ratio, min(max(ratio, least), largest), tolerance):
                how = f"the gradient of {name} was multiplied by {ratio:.4g}, not {largest:.4g}"
                yield f"at a gradient norm of {span[0]:.4g} and a max_norm of {most:g}, {how}", step


def _schedule(records: Records, schedule: Schedule) -> Flaws:
    for rank in records.ranks:
        declared = rank.the(Declared)
        rates = (
            {one.lr for one in declared.adam.values()}
            if len(declared.adam) == len(declared.weight_types)
            else None
        )
        # A checkpoint holds the next step's rate, which may come from a schedule of another length.
        events = rank.all(Step)[bool(rank.the(Start).step) :]
        for event in events:
            for used, first in zip(event.lr, events[0].lr, strict=True):
                # Another optimizer's rate is not declared here, and must only keep the schedule's shape.
                peaks = rates or {first / factor_at(schedule, events[0].step)}
                due = [peak * factor_at(schedule, event.step) for peak in peaks]
                if all(differs(used, one, OF_A_SUM) for one in due):
                    yield (
                        f"the learning rate is {used:.6g}, and the schedule gives {min(due):.6g}",
                        event.step,
                    )


def _updates(records: Records, schedule: Schedule, found: Findings) -> None:
    if records.ranks[0].the(Start).step:
        found.notes.append("a resumed run's updates were not judged: it loaded its optimizer's state")
        return
    shards = [
        (rank, name, rank.the(Declared).adam.get(name))
        for rank in records.ranks
        for name, one in rank.the(Update).parameters.items()
        if one.gradient
    ]
    if others := {name for _, name, adam in shards if not adam}:
        found.notes.append(
            f"the updates of {len(others)} parameters were not judged: their optimizer is not Adam"
        )
    judged = [(rank, name, adam) for rank, name, adam in shards if adam]
    wrong = [(step, *shard) for shard in judged if (step := _first_wrong_update(*shard, schedule))]
    count = len({name for _, name, _ in judged})
    if wrong:
        names = list(dict.fromkeys(name for _, _, name, _ in wrong))
        how = "do not move as Adam with the config's settings would move them"
        if not any(
            _first_wrong_update(rank, name, replace(adam, weight_decay=0), schedule)
            for _, rank, name, adam in wrong
        ):
            how = "get no weight decay"
        found.fail(f"{len(names)} of {count} parameters {how}: {some(names)}", min(one[0] for one in wrong))
    elif judged:
        found.right.append(f"{count} parameters move by Adam's update and weight decay")


def _first_wrong_update(rank: RankRecords, name: str, adam: Adam, schedule: Schedule) -> int | None:
    precision = FLOAT32 if rank.the(Declared).weight_types[name] == "float32" else BFLOAT16
    slack = BFLOAT16.tolerance(0) if adam.narrow_moments or precision is BFLOAT16 else 2 * OF_A_SUM
    state = AdamState(adam)
    for update in rank.all(Update):
        moved, rate = update.parameters[name], adam.lr * factor_at(schedule, update.step)
        before = np.array(moved.before)
        due = state.update(before, np.array(moved.clipped), rate) if moved.clipped else 0 * before
        # The new weight is rounded, and so is each term of an update whose elements are about the rate.
        rounding = 2 * precision.epsilon * norm(before) + slack * rate * len(before) ** 0.5
        if not norm(moved.after - before - due) <= rounding:
            return update.step
    return None


def _frozen(records: Records) -> Flaws:
    for rank in records.ranks:
        for update in rank.all(Update):
            for name in rank.the(Declared).frozen:
                if update.parameters[name].before != update.parameters[name].after:
                    yield f"the frozen parameter {name} changed", update.step


def _balance(records: Records, size: float) -> Flaws:
    """A count that every rank repeats alike, as under recomputation, changes no sign."""
    for step in records.ranks[0].by_step(Update):
        updates = [rank.by_step(Update)[step] for rank in records.ranks]
        for layer, moved in (item for update in updates for item in update.biases.items()):
            change, bias = np.subtract(moved.after, moved.before), f"the balancing bias of {layer}"
            counts = [update.routed[layer] for update in updates if layer in update.routed]
            due = bias_update(np.sum(counts, axis=0), size) if counts else None
            rounding = FLOAT32.ceiling * size + 2 * FLOAT32.epsilon * norm(np.array(moved.after))
            if not change.any() and (due is None or due.any()):
                yield f"load_balance_coeff is {size:g}, and {bias} does not move", step
            elif due is not None and not norm(change - due) <= rounding:
                yield f"{bias} does not follow the tokens that its experts got in the step", step
