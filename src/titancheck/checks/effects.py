"""What the config asks for happened in the case's own run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from titancheck.checks.comparison.compare import differs, distance, norm
from titancheck.checks.findings import Findings, each_run
from titancheck.checks.metrics import gradient_norms, norm_tolerance
from titancheck.checks.noise import BFLOAT16, FLOAT32, OF_A_SUM
from titancheck.checks.recipe import DECAYS, AdamState, bias_update, factor_at
from titancheck.checks.trial import Check, always, needs_steps, some
from titancheck.launch.records import RankRecords, Records
from titancheck.worker.protocol import Adam, Declared, Saved, Schedule, Start, Step, Update

Flaws = Iterator[tuple[str, int | None]]


def find(records: Records) -> Findings:
    found, run = Findings(), records.run
    if converters := records.built.converters:
        idle = [name for name, changed in converters.items() if not changed]
        found.judge(
            "each converter changed the model",
            [(f"{some(idle)} replaced nothing in this model", None)] * bool(idle),
        )
    if run.loads_weights and not records.ranks[0].the(Start).step:
        _loading(records, found)
    _types(records, found)
    if run.schedule and run.schedule.decay_type in DECAYS:
        if found.judge("the learning rate follows its schedule", _schedule(records, run.schedule)):
            _updates(records, run.schedule, found)
    else:
        found.notes.append("this trainer's schedule is unknown, so neither it nor the updates were judged")
    if run.max_norm is not None:
        _clipping(records, run.max_norm, found)
    if frozen := [name for rank in records.ranks for name in rank.the(Declared).frozen]:
        found.judge(f"{len(set(frozen))} frozen parameters stay as they are", _frozen(records))
    if (size := records.ranks[0].the(Declared).balance) and any(
        rank.the(Update).biases for rank in records.ranks
    ):
        found.judge("the balancing bias follows the experts' load", _balance(records, size))
    return found


def export_type(records: Records, found: Findings) -> None:
    if (saved := records.ranks[0].last(Saved)) and saved.types:
        wanted, held = records.run.export_type, " and ".join(sorted(saved.types))
        flaw = f"export_dtype is {wanted}, and the last checkpoint holds {held}"
        found.judge(f"the last checkpoint holds {held}", [(flaw, None)] * (held != wanted))


def _loading(records: Records, found: Findings) -> None:
    declared = [rank.the(Declared) for rank in records.ranks]
    left = list(dict.fromkeys(name for one in declared for name in one.not_loaded))
    redrawn = list(dict.fromkeys(name for one in declared for name in one.changed_after_loading))
    # An adapter such as LoRA's is new, and sits on frozen weights that were loaded.
    frozen = {name for one in declared for name in one.frozen}
    if frozen and not frozen.intersection(left):
        found.notes += [f"beside frozen weights, these were not loaded: {some(left)}"] * bool(left)
        left = []
    flaws = [
        f"the config names initial weights, and {len(left)} parameters were drawn afresh: {some(left)}"
    ] * bool(left)
    flaws += [
        f"{len(redrawn)} parameters changed between loading and the first step: {some(redrawn)}"
    ] * bool(redrawn)
    found.judge("the initial weights were loaded", ((flaw, None) for flaw in flaws))


def _types(records: Records, found: Findings) -> None:
    run, layout = records.run, records.built.layout
    held = {name: kind for rank in records.ranks for name, kind in rank.the(Declared).weight_types.items()}
    if len(run.types) == 2:
        # A model may keep a small part wider than the rest.
        other = [name for name, kind in held.items() if kind not in (run.types[0], "float32")]
        other += [] if run.types[0] in held.values() else list(held)
        flaws = (
            f"training.dtype is {run.types[0]}, and {len(other)} parameters are {held[one]}: {some(other)}"
            for one in other
        )
        found.judge(f"weights are {run.types[0]}", ((flaw, None) for flaw in flaws))
    computed = {rank.the(Update).compute_type for rank in records.ranks} - {""}
    if computed and run.types:
        seen, unsharded = " and ".join(sorted(computed)), layout["dp_shard"] * layout["cp"] == 1
        # torchtitan says so itself: without FSDP, TP and PP get no mixed precision, and autocast never widens.
        if (
            seen != run.types[-1]
            and unsharded
            and seen == run.types[0]
            and (layout["tp"] * layout["pp"] > 1 or seen != "float32")
        ):
            found.notes.append(
                f"without FSDP it computed in {seen}, though mixed_precision_param is {run.types[-1]}"
            )
        else:
            flaw = f"mixed_precision_param is {run.types[-1]}, and the model computed in {seen}"
            found.judge(f"it computed in {seen}", [(flaw, None)] * (seen != run.types[-1]))
    sums = [rank.all(Update)[0].parameters.values() for rank in records.ranks]
    sampled = np.array(
        [value for each in sums for one in each for value in one.gradient if value], np.float32
    )
    if (
        run.reduce_type == "float32"
        and set(held.values()) == {"float32"}
        and records.data_ranks * layout["cp"] > 1
        and len(sampled)
    ):
        rounded = not (sampled.view(np.uint32) & 0x1FFF).any()  # the bits that no 16-bit type has
        flaw = "mixed_precision_reduce is float32, and the reduced gradients were rounded to 16 bits"
        found.judge("gradients were reduced in float32", [(flaw, None)] * rounded)
    export_type(records, found)


def _schedule(records: Records, schedule: Schedule) -> Flaws:
    for rank in records.ranks:
        declared = rank.the(Declared)
        # A checkpoint holds the next step's rate, which may come from a schedule of another length.
        steps = rank.all(Step)[bool(rank.the(Start).step) :]
        for event in steps:
            factor, first = factor_at(schedule, event.step), factor_at(schedule, steps[0].step)
            for used, at_first in zip(event.lr, steps[0].lr, strict=True):
                # Another optimizer's rate is not declared here, and must only keep the schedule's shape.
                all_adam = len(declared.adam) == len(declared.weight_types)
                bases = {one.lr for one in declared.adam.values()} if all_adam else {at_first / first}
                if all(differs(used, base * factor, OF_A_SUM) for base in bases):
                    yield (
                        f"the learning rate is {used:.6g}, and the schedule gives {min(bases) * factor:.6g}",
                        event.step,
                    )


def _updates(records: Records, schedule: Schedule, found: Findings) -> None:
    if records.ranks[0].the(Start).step:
        found.notes.append(
            "a resumed run's updates were not judged: the optimizer's state came from a checkpoint"
        )
        return
    wrong: dict[str, int] = {}
    undecayed, judged, others = True, set(), set()
    for rank in records.ranks:
        declared = rank.the(Declared)
        for name in (name for name, one in rank.the(Update).parameters.items() if one.gradient):
            if not (adam := declared.adam.get(name)):
                others.add(name)
            elif step := _first_wrong_update(rank, name, adam, schedule):
                wrong[name] = min(step, wrong.get(name, step))
                undecayed &= not _first_wrong_update(rank, name, replace(adam, weight_decay=0), schedule)
            judged |= {name} - others
    found.notes += [
        f"the updates of {len(others)} parameters were not judged: their optimizer is not Adam"
    ] * bool(others)
    how = (
        "get no weight decay"
        if undecayed
        else "do not move as Adam with the config's settings would move them"
    )
    flaws = [
        (f"{len(wrong)} of {len(judged)} parameters {how}: {some(list(wrong))}", step)
        for step in sorted(wrong.values())
    ]
    if judged:
        found.judge(f"{len(judged)} parameters move by Adam's update and weight decay", flaws)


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


def _clipping(records: Records, most: float, found: Findings) -> None:
    norms, tolerance = gradient_norms(records), norm_tolerance(records)
    if not norms:
        found.judge(
            "",
            [
                (
                    f"max_norm is {most:g}, and no gradient was clipped: none is left after the backward pass",
                    None,
                )
            ],
        )
        return

    def flaws() -> Flaws:
        for step, span in norms.items():
            least, largest = sorted(min(1, most / (one + 1e-6)) for one in span)
            for rank in records.ranks:
                for name, moved in rank.by_step(Update)[step].parameters.items():
                    if len(moved.clipped) != len(moved.gradient):
                        yield f"the gradient of {name} came or went between clipping and the optimizer", step
                    _, ratio, _ = distance(np.array(moved.clipped), np.array(moved.gradient), 1e-20)
                    if np.isfinite(ratio) and differs(ratio, min(max(ratio, least), largest), tolerance):
                        yield (
                            (
                                f"at a gradient norm of {span[0]:.4g} and a max_norm of {most:g}, "
                                f"the gradient of {name} was multiplied by {ratio:.4g}, not {largest:.4g}"
                            ),
                            step,
                        )

    engaged = any(least > most for least, _ in norms.values())
    found.judge(
        f"gradients were clipped to {most:g}"
        if engaged
        else f"no gradient norm reached {most:g}, and none was clipped",
        flaws(),
    )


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
            change = np.subtract(moved.after, moved.before)
            counts = [update.routed[layer] for update in updates if layer in update.routed]
            due = bias_update(np.sum(counts, axis=0), size) if counts else None
            if not change.any() and (due is None or due.any()):
                yield f"load_balance_coeff is {size:g}, and the balancing bias of {layer} does not move", step
            elif due is not None and not norm(
                change - due
            ) <= FLOAT32.ceiling * size + 2 * FLOAT32.epsilon * norm(np.array(moved.after)):
                yield (
                    f"the balancing bias of {layer} does not follow the tokens that its experts got in the step",
                    step,
                )


CHECK = Check("effects", lambda trial: each_run(trial, "effects", find), ["updates"], needs_steps, always)
