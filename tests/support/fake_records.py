"""Records as ranks would write them, for tests of the checks."""

from pathlib import Path

from titancheck.launch.records import RankRecords, Records
from titancheck.worker.protocol import Building, Built, End, Exit, Resolved, RunConfig, Start, Step

LAYOUT = {"dp_replicate": 1, "dp_shard": 2, "cp": 1, "tp": 1, "pp": 1, "ep": 1, "etp": 1}


def resolved(**changes):
    return Resolved(RunConfig(steps=2, **changes), {})


def built(**changes):
    return Built(LAYOUT, **changes)


def step(number, **changes):
    numbers = {"local_loss": 3.0, "loss": 6.0, "grad_norm": 1.5, "lr": (1e-3,), "seconds": 0.1}
    return Step(number, **numbers | changes)


def healthy(first=0, last=2):
    steps = map(step, range(first + 1, last + 1))
    return [resolved(), Building(), built(), Start(first), *steps, End(last, changed=3), Exit(0)]


def records(*ranks, folder=Path(), **more):
    return Records(
        "run 1", folder, tuple(RankRecords(rank, tuple(events)) for rank, events in enumerate(ranks)), **more
    )
