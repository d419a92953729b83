"""Causes that a launch's records show, where its log has only the symptom."""

import re
from dataclasses import replace

from titancheck.launch.records import Records
from titancheck.triage.diagnosis import Diagnosis
from titancheck.wording import some
from titancheck.worker.protocol import DataEnded, Misfit, Step

RECORDED = "recorded"  # in place of the name of a signature
# torchtitan's loader logs this each time that it starts its rows again.
_LOOPING = b"is being re-looped"
_MANY_LOOPS = 200
_COLLECTIVE = re.compile(
    r"Rank (\d+) is running collective: CollectiveFingerPrint\(SequenceNumber=\d+,? ?OpType=(\w+)"
    r"(?:, TensorShape=(\[[^\]]*\]), TensorDtypes=(\w+))?"
)


def recorded_cause(records: Records) -> Diagnosis | None:
    found = _checkpoint(records) or _training_data(records) or _validation_data(records)
    return found and replace(found, signature=RECORDED)


def _checkpoint(records: Records) -> Diagnosis | None:
    found = next(filter(None, (rank.last(Misfit) for rank in records.ranks)), None)
    if not found:
        return None
    saved, now = found.loaders
    another_model = "Load it with the model, flavour and converters that saved it."
    if found.reshaped:
        cause, advice = f"is of a model with other sizes: {some(found.reshaped, 2)}", another_model
    elif found.lacks_tensors:
        cause, advice = f"is of another model: it lacks {some(found.lacks_tensors)}", another_model
    elif "optimizer" in found.lacks_states:
        cause = "holds the model alone, as a run's last one does, so no run can resume from it"
        advice = (
            "Save with checkpoint.last_save_model_only = false, or name it in checkpoint.initial_load_path."
        )
    elif saved and saved != now:
        cause = (
            f"is of another layout: {found.ranks[0]} ranks saved it, with a data-parallel degree of {saved}. "
            f"This run has {found.ranks[1]} ranks and a degree of {now}, "
            "and a loader's state cannot be split anew"
        )
        advice = "Keep the data-parallel degree, or add 'dataloader' to checkpoint.exclude_from_loading."
    else:
        return None
    return Diagnosis("checkpoint", f"the checkpoint {found.folder} {cause}", advice)


def _training_data(records: Records) -> Diagnosis | None:
    ends = [(one, rank.rank) for rank in records.ranks for one in rank.all(DataEnded) if not one.validating]
    if ends:
        end, rank = min(ends, key=lambda pair: pair[0].batches)
        cause = (
            f"the training data ran out on rank {rank} after batch {end.batches}, "
            f"in step {end.step} of {records.run.steps}"
        )
        return Diagnosis(
            "data", cause, "Give it more data or fewer steps, or let the loader repeat its data.", rank
        )
    for idle in (rank for rank in records.ranks if records.stopped and not rank.last(Step)):
        log = records.folder / f"rank{idle.rank}.log"
        if log.is_file() and log.read_bytes().count(_LOOPING) > _MANY_LOOPS:
            cause = f"rank {idle.rank}'s share of the data is empty, so its loader never gives a batch"
            return Diagnosis("data", cause, "Give it at least a row for each data-parallel rank.", idle.rank)
    return None


def _validation_data(records: Records) -> Diagnosis | None:
    """Only in the step at which the launch failed."""
    last = max((one.step for rank in records.ranks for one in rank.all(Step)), default=0)
    counts = {
        rank.rank: one.batches
        for rank in records.ranks
        for one in rank.all(DataEnded)
        if one.validating and one.step == last
    }
    if not counts:
        return None
    rank = min(counts, key=counts.__getitem__)
    if counts[rank] == 0:
        cause = f"the validation data is too little for one batch on rank {rank}"
        return Diagnosis(
            "data", cause, "Give it more data, or lower validation's batch size or length.", rank
        )
    if len(counts) < len(records.ranks) or len(set(counts.values())) > 1:
        cause = f"the validation data ran out on rank {rank} after batch {counts[rank]}, before the others'"
        return Diagnosis(
            "data", cause, "Set validation.steps, so that every rank takes as many batches.", rank
        )
    return None


def mismatched_collective(text: str) -> str:
    """What each rank called, from the error of torch's own check of collectives."""
    calls = {
        int(rank): " ".join(filter(None, [kind.lower().strip("_"), shape and f"of {dtype.lower()} {shape}"]))
        for rank, kind, shape, dtype in _COLLECTIVE.findall(text)
    }
    if len(calls) < 2:
        return ""
    return "the ranks differ in a collective: " + ", and ".join(
        f"rank {rank} calls {calls[rank]}" for rank in sorted(calls)
    )
