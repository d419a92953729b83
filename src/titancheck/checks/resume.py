"""An unbroken run against one that is stopped and resumed twice, and a load under another layout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from titancheck.checks import noise
from titancheck.checks.comparison.compare import differs, largest_error
from titancheck.checks.data import ends_an_epoch, samples
from titancheck.checks.defects import Defect, drift_pattern, excused, with_signature
from titancheck.checks.findings import unless_described
from titancheck.checks.replicas import whole_checksums
from titancheck.checks.trial import (
    Check,
    Trial,
    Variant,
    needs_steps,
    note_on_settings,
    plotted,
    reference_layout,
    trained,
)
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Built, Document, End, Intents, LoaderStateChanged, Start, Step

PROBES = ("batches", "state", "optimizer")
USABLE_STEPS = range(3, 13)
OWN_STEPS = 6
EPOCHS_AT_SECOND_STOP = 2.5  # so the two stops fall in the second epoch and the third
_STATE: dict[Literal["weights", "optimizer"], str] = {"weights": "weights", "optimizer": "optimizer states"}


def saves(records: Records) -> bool:
    return records.run.saves and not (records.run.exports or records.run.seed_checkpoint)


def saving_run(trial: Trial) -> int:
    """The first that saves, else the first."""
    return min(trained(trial), key=lambda run: (not saves(trial.runs[run]), run))


def judge(trial: Trial) -> Verdict:
    run = saving_run(trial)
    defects = trial.defects(run)
    verdict = unless_described(_judge_run(trial, run, ""), defects)
    listed = with_signature(defects, "wrong_bias_update_at_step", "wrong_gradients")
    listed += _about_epochs(trial, run)
    if verdict.status == "failed" and listed:
        without = unless_described(_judge_run(trial, run, " without the defect"), defects)
        verdict = excused(verdict, without, listed)
    launches = (rank for records in trial.launches for rank in records.ranks)
    if verdict.status == "passed" and any(rank.last(LoaderStateChanged) for rank in launches):
        detail = (
            "a loader's worker changes its state after handing it out, so what is saved depends on timing"
        )
        for defect in with_signature(defects, "loader_state_changes"):
            return replace(verdict, status="known_defect", detail=f"{detail}\nknown defect {defect}")
        return replace(verdict, status="failed", detail=f"{detail}\nhave its state_dict return copies")
    return verdict


def _about_epochs(trial: Trial, run: int) -> list[Defect]:
    streams = not trial.runs[run].built.indexed_data
    return with_signature(trial.defects(run), "stream_forgets_its_epoch") if streams else []


def _judge_run(trial: Trial, run: int, suffix: str) -> Verdict:
    """With a `suffix`, no known defect acts: in shape inference, in drifting copies, or in a later epoch."""
    own = trial.runs[run]
    last = own.run.steps if own.run.steps in USABLE_STEPS else OWN_STEPS
    first = max(1, last // 3)
    second = max(first + 1, 2 * last // 3)
    epoch = None if suffix and _about_epochs(trial, run) else _rows_for(own, second / EPOCHS_AT_SECOND_STOP)

    def launch(label: str, intents: Intents, stop: int | None = None, ranks: int | None = None) -> Records:
        dump = ("unbroken" if label == "unbroken" else "resume") + suffix.replace(" ", "-")
        return trial.launch(
            Variant(
                label + suffix,
                run,
                ranks=ranks,
                probes=PROBES,
                intents=intents,
                stop_after=stop,
                epoch=epoch,
                held=drift_pattern(trial.defects(run)) if suffix else "",
                keep_buffers=bool(suffix),
                dump=dump,
            )
        )

    repeatable = Intents(
        seeded=own.run.seed is None,
        steps=None if own.run.steps in USABLE_STEPS else OWN_STEPS,
        deterministic=trial.plan.target.backend != "cpu" and not own.run.deterministic,
    )
    unbroken = launch("unbroken", repeatable)

    def leg(label: str, stop: int | None) -> Records:
        return launch(label, replace(repeatable, resume=True, save_every=stop), stop)

    legs = [leg("first leg", first), leg("second leg", second), leg("third leg", None)]
    notes = note_on_settings("resume", legs[0], own)
    if epoch and ends_an_epoch(unbroken.ranks[0]):
        notes.append(f"the data set was cut to {epoch} rows or fewer, so that epochs end between the stops")
    elif not ends_an_epoch(unbroken.ranks[0]):
        notes.append("no epoch was seen to end, so a resume in a later epoch was not tried")
    resumed = {step: loss for records in legs for step, loss in records.curve("loss").items()}
    data = {"curves": {"resumed": plotted(resumed), "unbroken": plotted(unbroken.curve("loss"))}}
    # Before any resume the two runs are the same run, so what differs there is the backend's noise.
    exact = trial.plan.target.backend == "cpu" or not _state_difference(legs[0], unbroken, first)
    tolerance = None
    if not exact:
        seen = largest_error(legs[0].curve("grad_norm"), unbroken.curve("grad_norm"))
        tolerance = noise.precision_of(unbroken).tolerance(seen)
        notes.append(
            "two runs differ even with no resume, so after loading only the loss is compared, "
            f"to {tolerance:.0e}"
        )
    step, problem = compare(unbroken, legs, tolerance)
    other = None
    if not problem and (elsewhere := _other_layout(trial, run)):
        # The loader's state is tied to the data-parallel degree.
        loading = replace(
            repeatable, resume=True, without_loader_state=True, layout=elsewhere[1], global_batch=-1
        )
        other = launch("other layout", loading, second, elsewhere[0])
    if other and (difference := _restored(other, legs[1], second)):
        step, problem = second, f"loaded under another layout ({other.layout}), {difference}"
    if problem:
        return Verdict("resume", "failed", problem, step, tuple(notes), data)
    detail = (
        f"resumed after steps {first} and {second}, "
        f"{last} steps match the unbroken run{' bit for bit' if exact else ''}"
    )
    if other:
        detail += f"; the checkpoint also loads exactly under another layout ({other.layout})"
    else:
        notes.append("no load under another layout was tried: name one with `reference`")
    return Verdict("resume", "passed", detail, notes=tuple(notes), data=data)


def _rows_for(own: Records, steps: float) -> int | None:
    """How many rows of the data set last that many steps. None for a loader that stops at their end."""
    readers = {rank.the(Built).data_rank: len(rank.all(Document)) for rank in own.ranks}
    ahead = 2 * own.run.loader_workers / own.built.accumulation  # the batches that workers hold ready
    rows = round(sum(readers.values()) / (len(own.ranks[0].all(Step)) + ahead) * steps)
    return (
        max(rows, 4 * len(readers) * max(1, own.run.loader_workers))
        if rows and own.run.endless_data
        else None
    )


def compare(unbroken: Records, legs: Sequence[Records], tolerance: float | None) -> tuple[int | None, str]:
    """The first step that differs, and how. Without a tolerance, every bit counts."""
    for index, leg in enumerate(legs):
        when = ("before any resume", "after the first resume", "after the second resume")[index]
        saver = legs[index - 1] if index else None
        step, problem = continues(
            leg, saver, saver.ranks[0].the(End).step if saver else 0, unbroken, tolerance
        )
        if problem:
            return step, f"{when}, {problem}"
    return None, ""


def continues(
    leg: Records,
    saver: Records | None,
    saved_at: int,
    unbroken: Records,
    tolerance: float | None,
    whole: bool = False,
) -> tuple[int | None, str]:
    """Whether `leg` starts from what `saver` had at that step, and then takes the unbroken run's steps.

    `whole` compares the reported loss, for two trainers that may split it among the ranks differently.
    """
    if saver and (problem := _restored(leg, saver, saved_at)):
        return saved_at + 1, problem
    for step in leg.ranks[0].by_step(Step):
        if problem := _step_difference(leg, unbroken, step, tolerance, whole):
            return step, problem
    return None, ""


def _restored(loaded: Records, saved: Records, step: int) -> str:
    if (start := loaded.ranks[0].the(Start).step) != step:
        return f"training restarts at step {start + 1}, not {step + 1}"
    return _state_difference(loaded, saved, step, "are not what was saved")


def _state_difference(ours: Records, theirs: Records, step: int, how: str = "differ") -> str:
    for kind, words in _STATE.items():
        found, wanted = whole_checksums(ours, step, kind), whole_checksums(theirs, step, kind)
        if names := [name for name in wanted | found if found.get(name) != wanted.get(name)]:
            return f"{len(names)} of {len(wanted)} {words} {how}: {some(names)}"
    return ""


def _step_difference(leg: Records, unbroken: Records, step: int, tolerance: float | None, whole: bool) -> str:
    for ours, theirs in zip(leg.ranks, unbroken.ranks, strict=True):
        got, due = samples(ours).get(step), samples(theirs)
        if got != due.get(step):
            again = next((f": it is the batch of step {early}" for early in due if due[early] == got), "")
            return f"rank {ours.rank} gets another batch than in the unbroken run{again}"
        found, wanted = ours.by_step(Step)[step], theirs.by_step(Step)[step]
        if found.lr != wanted.lr:
            rate, right = next(
                (pair for pair in zip(found.lr, wanted.lr, strict=False) if pair[0] != pair[1]), (0, 0)
            )
            return f"the learning rate is {rate:.6g}, and {right:.6g} in the unbroken run"
        loss, due_loss = (
            one.loss if whole or one.local_loss is None else one.local_loss for one in (found, wanted)
        )
        if differs(loss or 0, due_loss or 0, tolerance or 0):
            return f"rank {ours.rank}'s loss is {loss!r}, and {due_loss!r} in the unbroken run"
    if tolerance is not None:
        return ""
    return _state_difference(leg, unbroken, step, "differ from the unbroken run's")


def _other_layout(trial: Trial, run: int) -> tuple[int, tuple[str, ...]] | None:
    ranks, layout = reference_layout(trial, run)
    own = trial.runs[run]
    if ranks == 1 and (len(own.ranks) == 1 or own.built.optimizer_sharded_only):
        ranks = 2
    if ranks > trial.plan.most_ranks or (not layout and own.layout == f"dp_shard={ranks}"):
        return None
    return ranks, layout


CHECK = Check("resume", judge, ["batches"], needs_steps, lambda trial: any(map(saves, trial.runs)))
