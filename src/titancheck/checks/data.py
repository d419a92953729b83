"""Data-parallel ranks get different samples, and model-parallel peers the same."""

import itertools

from titancheck.checks.trial import Check, always, each_run, needs_steps
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import RankRecords, Records
from titancheck.worker.protocol import Batch, Built

# A real data set repeats a few rows; a loader that ignores its rank repeats far more.
MOST_SHARED = 0.1


def samples(rank: RankRecords) -> dict[int, list[str]]:
    by_step: dict[int, list[str]] = {}
    for batch in rank.all(Batch):
        by_step.setdefault(batch.step, []).extend(batch.samples)
    return by_step


def compare(records: Records) -> Verdict:
    if len(records.ranks) == 1:
        return Verdict("data", "not_run", "there is one rank")
    leaders: dict[int, RankRecords] = {}
    for rank in records.ranks:
        leader = leaders.setdefault(rank.the(Built).data_rank, rank)
        ours, theirs = samples(rank), samples(leader)
        if not ours:
            return Verdict(
                "data", "failed", f"rank {rank.rank} drew no batch through the trainer's batch_generator"
            )
        if steps := [step for step in sorted({*ours, *theirs}) if ours.get(step) != theirs.get(step)]:
            detail = f"ranks {leader.rank} and {rank.rank} hold parts of one model, but got different samples"
            return Verdict("data", "failed", detail, steps[0])
    seen = {rank.rank: set(itertools.chain(*samples(rank).values())) for rank in leaders.values()}
    notes = []
    for one, other in itertools.combinations(seen, 2):
        if shared := seen[one] & seen[other]:
            text = f"data-parallel ranks {one} and {other} share {len(shared)} of {len(seen[one])} samples"
            if len(shared) > MOST_SHARED * len(seen[one]):
                step = min(
                    step for step, got in samples(records.ranks[other]).items() if shared.intersection(got)
                )
                return Verdict(
                    "data", "failed", f"{text}\nthe loader must split its data by data-parallel rank", step
                )
            notes.append(text)
    peers = len(records.ranks) // len(leaders)
    found = [
        f"{len(leaders)} data-parallel ranks got different samples" if len(leaders) > 1 else "",
        f"{peers} model-parallel peers got the same samples" if peers > 1 else "",
    ]
    return Verdict("data", "passed", "; ".join(filter(None, found)), notes=tuple(notes[:3]))


CHECK = Check("data", lambda trial: each_run(trial, compare), ["batches"], needs_steps, always)
