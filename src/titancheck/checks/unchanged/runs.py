"""The two sides' runs as the case writes them: their batches, their first weights, and what they report."""

from collections.abc import Iterator

import numpy as np

from titancheck.checks import init, noise
from titancheck.checks.changes import Changes
from titancheck.checks.comparison.compare import differs, distance
from titancheck.checks.data import samples
from titancheck.checks.findings import described
from titancheck.checks.replicas import whole_checksums
from titancheck.checks.trial import Trial
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Declared, Start, State, Step, Update, Validation

_DRIFTING = ("loss", "largest rank's loss", "validation loss")  # rounding moves these, though not far
_NOISY = ("gradient norm",)  # the steps from given weights judge it


def first_other_bit(ours: Records, theirs: Records) -> str:
    """Empty if the runs are identical. A parameter may have another name."""
    if ours.ranks[0].by_step(Step).keys() != theirs.ranks[0].by_step(Step).keys():
        return "the two sides take other steps"
    for step in ours.ranks[0].by_step(State):
        if step in _steps_with_other_batches(ours, theirs):
            return f"the batches differ at step {step}"
        found, wanted = (whole_checksums(one, step, "weights") for one in (ours, theirs))
        if sorted(found.values()) != sorted(wanted.values()):
            names = [name for name in found | wanted if found.get(name) != wanted.get(name)]
            when = f"after step {step}" if step else "at the start"
            return f"the bits of {len(names)} weights first differ {when}"
    numbers = _reported(ours, theirs)
    return next(
        (
            f"the bits of the {name} differ at step {step}"
            for step, name, one, other in numbers
            if one != other
        ),
        "",
    )


def start(ours: Records, theirs: Records, found: Changes, trial: Trial) -> bool:
    """Whether both sides train on the same data from the same weights."""
    if steps := _steps_with_other_batches(ours, theirs):
        found.add(
            "data", f"the loader gives other samples in {len(steps)} steps, from step {steps[0]}", steps[0]
        )
    wrong = _other_first_weights(ours, theirs)
    # Another device, or a converter that this side alone has, draws other numbers from the same seed.
    if (
        wrong
        and (trial.settings.against_backend or ours.run.converters != theirs.run.converters)
        and not ours.run.loads_weights
    ):
        found.notes.append(
            "the sides draw other random numbers, so their first weights were compared by statistics"
        )
        for flaw in init.statistics(ours, theirs).values():
            if not described(flaw, trial.defects(0)):
                found.add("initialisation", flaw, parameters=[flaw.partition(" ")[0]])
    elif wrong:
        for meant in (True, False):
            if names := [name for name in wrong if found.accepts(name) == meant]:
                largest = max(wrong[name] for name in names)
                size = f", by up to {largest:.1e}" if np.isfinite(largest) else ", or only one side has them"
                found.add(
                    "initialisation",
                    f"{len(names)} parameters start differently{size}: {some(names)}",
                    None,
                    names,
                )
    return not (steps or wrong)


def rest(ours: Records, theirs: Records, found: Changes, losses_agree: bool) -> None:
    """What steps from given weights cannot show: the optimizer's settings, the schedule and the reports."""
    adams, due = (
        {name: one for rank in side.ranks for name, one in rank.the(Declared).adam.items()}
        for side in (ours, theirs)
    )
    said = {one.place for one in (*found.meant, *found.unmeant)}
    if "optimizer" not in said and (
        names := [name for name in adams if due.get(name, adams[name]) != adams[name]]
    ):
        now, before = vars(adams[names[0]]), vars(due[names[0]])
        settings = ", ".join(
            f"{key} is {now[key]}, not {before[key]}" for key in now if now[key] != before[key]
        )
        found.add("optimizer", f"for {some(names)}, {settings}", None, names)
    drift, told = noise.precision_of(ours).tolerance(noise.OF_A_SUM), set()
    for step, name, one, other in _reported(ours, theirs):
        if name in told or name in _NOISY or (name in _DRIFTING and not losses_agree):
            continue
        if differs(one, other, drift if name in _DRIFTING else noise.OF_A_SUM):
            told.add(name)
            place = "optimizer" if name == "learning rate" else "metrics"
            found.add(place, f"the {name} is {one:.6g} at step {step}, not {other:.6g}", step)


def _steps_with_other_batches(ours: Records, theirs: Records) -> list[int]:
    pairs = [(samples(one), samples(other)) for one, other in zip(ours.ranks, theirs.ranks, strict=True)]
    return sorted({step for one, other in pairs for step in one | other if one.get(step) != other.get(step)})


def _other_first_weights(ours: Records, theirs: Records) -> dict[str, float]:
    """By name, how far each is off. A few elements of each tell a change from rounding."""
    first = ours.ranks[0].the(Start).step
    found, wanted = (whole_checksums(one, first, "weights") for one in (ours, theirs))
    errors = dict.fromkeys(ours.sizes.keys() ^ theirs.sizes.keys(), np.inf)
    for one, other in zip(ours.ranks, theirs.ranks, strict=True):
        due = other.all(Update)[0].parameters
        for name, moved in one.all(Update)[0].parameters.items():
            if name in due and found[name] != wanted.get(name):
                comparable = len(moved.before) == len(due[name].before)
                error = (
                    distance(np.array(moved.before), np.array(due[name].before))[0] if comparable else np.inf
                )
                # Elements that are equal here say nothing of those that made the checksums differ.
                if not error or error > noise.precision_of(ours).tolerance(0):
                    errors[name] = max(error or np.inf, errors.get(name, 0))
    return {name: errors[name] for name in (*ours.sizes, *theirs.sizes) if name in errors}


def _reported(ours: Records, theirs: Records) -> Iterator[tuple[int, str, float, float]]:
    """Each number that both sides report: its step, its name and its two values."""
    found, wanted = _numbers(ours), _numbers(theirs)
    return ((key[0], key[1], found[key], wanted[key]) for key in sorted(found) if key in wanted)


def _numbers(records: Records) -> dict[tuple[int, str, int], float]:
    """By step, name and rank."""
    numbers: dict[tuple[int, str, int], float | None] = {
        (0, "parameter count", 0): records.built.claimed_parameters
    }
    for rank in records.ranks:
        for one in rank.all(Step):
            named = {
                "loss": one.loss,
                "gradient norm": one.grad_norm,
                "largest rank's loss": one.largest_loss,
            }
            named |= {"learning rate": max(one.lr, default=None)}
            named |= {
                f"number '{name}'": value for name, value in one.others.items() if not name.startswith("lr")
            }
            numbers |= {(one.step, name, rank.rank): value for name, value in named.items()}
        numbers |= {(one.step, "validation loss", rank.rank): one.loss for one in rank.all(Validation)}
    return {key: value for key, value in numbers.items() if value is not None}
