"""Who reads which samples, how often, and whether what they hold is well formed."""

import itertools
from collections import defaultdict

from titancheck.checks.findings import Findings, Flaws, each_run
from titancheck.checks.trial import Check, always, needs_steps
from titancheck.launch.records import RankRecords, Records
from titancheck.worker.protocol import Batch, Built, Content, Document, Start

# A real data set repeats a few rows; a loader that ignores its rank, or its workers, repeats far more.
MOST_SHARED = 0.1
FEWEST_TO_SHUFFLE = 12  # fewer documents come out in their old order too often by chance


def samples(rank: RankRecords) -> dict[int, list[str]]:
    by_step: dict[int, list[str]] = {}
    for batch in rank.all(Batch):
        by_step.setdefault(batch.step, []).extend(batch.samples)
    return by_step


def ends_an_epoch(rank: RankRecords) -> bool:
    return any(_epoch_length(texts) for texts in _by_reader(rank))


def find(records: Records) -> Findings:
    found = Findings()
    if idle := [rank.rank for rank in records.ranks if not samples(rank)]:
        found.fail(f"rank {idle[0]} drew no batch through the trainer's batch_generator")
        return found
    leaders = {rank.the(Built).data_rank: rank for rank in reversed(records.ranks)}
    readers = sorted(leaders.values(), key=lambda rank: rank.rank)
    if len(readers) > 1:
        found.judge(
            f"{len(readers)} data-parallel ranks got different samples", _overlaps(readers, found.notes)
        )
    if (peers := len(records.ranks) // len(readers)) > 1:
        found.judge(f"{peers} model-parallel peers got the same samples", _peers(records, leaders))
    found.judge("no sample comes twice in an epoch", (flaw for rank in readers for flaw in _repeats(rank)))
    if records.built.indexed_data and any(map(ends_an_epoch, readers)):
        found.judge("a new epoch has a new order", (flaw for rank in readers for flaw in _same_order(rank)))
    rules = [one for rank in records.ranks for one in rank.all(Content)]
    for rule in dict.fromkeys(one.rule for one in rules):
        found.judge(rule, ((one.flaw, one.step) for one in rules if one.rule == rule and one.flaw))
    return found


def _peers(records: Records, leaders: dict[int, RankRecords]) -> Flaws:
    for rank in records.ranks:
        leader = leaders[rank.the(Built).data_rank]
        ours, theirs = samples(rank), samples(leader)
        for step in (step for step in sorted({*ours, *theirs}) if ours.get(step) != theirs.get(step)):
            yield (
                f"ranks {leader.rank} and {rank.rank} hold parts of one model, but got different samples",
                step,
            )


def _overlaps(readers: list[RankRecords], notes: list[str]) -> Flaws:
    seen = {rank.rank: set(itertools.chain(*samples(rank).values())) for rank in readers}
    for one, other in itertools.combinations(readers, 2):
        if shared := seen[one.rank] & seen[other.rank]:
            pair = f"data-parallel ranks {one.rank} and {other.rank}"
            text = f"{pair} share {len(shared)} of {len(seen[one.rank])} samples"
            if len(shared) > MOST_SHARED * len(seen[one.rank]):
                step = min(step for step, got in samples(other).items() if shared.intersection(got))
                yield f"{text}\nthe loader must split its data by data-parallel rank", step
            if len(notes) < 3:
                notes.append(text)


def _repeats(rank: RankRecords) -> Flaws:
    order = [(sample, step) for step, each in samples(rank).items() for sample in each]
    first_at = {sample: at for at, (sample, _) in reversed(list(enumerate(order)))}
    again = [(at, step) for at, (sample, step) in enumerate(order) if first_at[sample] < at]
    if not rank.all(Document):  # with no texts to go by, an epoch has ended once nothing new comes
        again = [(at, step) for at, step in again if at < max(first_at.values()) and not rank.the(Start).step]
    if len(again) > MOST_SHARED * len(order) and not ends_an_epoch(rank):
        text = f"rank {rank.rank} trains on {len(again)} of its {len(order)} samples again within an epoch"
        hint = "\nthe loader must split its data among its workers" if len(_by_reader(rank)) > 1 else ""
        yield text + hint, again[0][1]


def _same_order(rank: RankRecords) -> Flaws:
    for texts in _by_reader(rank):
        length = _epoch_length(texts)
        second = texts[length : 2 * length]
        if len(second) >= FEWEST_TO_SHUFFLE and second == texts[: len(second)]:
            yield f"rank {rank.rank} reads its {length} documents in the same order in each epoch", None


def _by_reader(rank: RankRecords) -> list[list[str]]:
    texts = defaultdict(list)
    for document in rank.all(Document):
        texts[document.reader].append(document.digest)
    return list(texts.values())


def _epoch_length(texts: list[str]) -> int:
    """How many documents a reader took until nothing new came; 0 if too few followed to tell."""
    first_at = {text: at for at, text in reversed(list(enumerate(texts)))}
    length = max(first_at.values()) + 1
    return length if len(texts) - length > MOST_SHARED * length else 0


CHECK = Check("data", lambda trial: each_run(trial, "data", find), ["batches"], needs_steps, always)
