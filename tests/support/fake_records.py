"""Records as ranks would write them, for tests of the checks."""

from pathlib import Path

from titancheck.launch.records import RankRecords, Records

LAYOUT = {"dp_replicate": 1, "dp_shard": 2, "cp": 1, "tp": 1, "pp": 1, "ep": 1, "etp": 1}


def built(**changes):
    facts = {"config": {"training.steps": 2}, "layout": LAYOUT, "accumulation": 1, "data_rank": 0}
    return {"event": "built", **facts, "tied": [], "narrow": [], **changes}


def step(number, **changes):
    numbers = {"local_loss": 3.0, "loss": 6.0, "grad_norm": 1.5, "lr": [1e-3], "seconds": 0.1}
    return {"event": "step", "step": number, **numbers, **changes}


def healthy(first=0, last=2):
    return [
        built(),
        {"event": "start", "step": first},
        *map(step, range(first + 1, last + 1)),
        {"event": "end", "step": last, "changed": 3, "not_finite": []},
        {"event": "exit", "code": 0},
    ]


def records(*ranks, folder=Path(), **more):
    return Records(
        "run 1", folder, tuple(RankRecords(rank, tuple(events)) for rank, events in enumerate(ranks)), **more
    )
