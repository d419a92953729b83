"""The replicas and data checks."""

import pytest
from fake_records import built, records

from titancheck.checks import data, replicas
from titancheck.worker.protocol import Batch, State


def weights(*steps, **facts):
    return [
        built(**facts),
        *(State(at, held) for at, held in enumerate(steps)),
    ]


def reads(data_rank, *steps):
    batches = (Batch(at + 1, tuple(got)) for at, got in enumerate(steps))
    return [built(data_rank=data_rank), *batches]


def test_copies_must_stay_equal():
    same, other = {"w": ["", 1]}, {"w": ["", 2]}
    assert replicas.compare(records(weights(same, same), weights(same, same))).status == "passed"
    verdict = replicas.compare(records(weights(same, same), weights(same, other)))
    assert (verdict.status, verdict.step) == ("failed", 1)


def test_shards_alone_prove_nothing():
    assert replicas.compare(records(weights({"w": ["0", 1]}), weights({"w": ["1", 2]}))).status == "not_run"


@pytest.mark.parametrize(("head", "status"), [(5, "passed"), (6, "failed")])
def test_a_tie_is_compared_whole_even_across_layouts(head, status):
    first = weights({"in": ["0", 2], "out": ["", head]}, tied=[["in", "out"]])
    assert replicas.compare(records(first, weights({"in": ["1", 3]}))).status == status


@pytest.mark.parametrize(
    ("second", "status", "step"),
    [
        (reads(1, "ef", "gh"), "passed", None),
        (reads(0, "ab", "cd"), "passed", None),
        (reads(1, "ef", "ab"), "failed", 2),  # the other rank's batch, a step later
        (reads(0, "ab", "dc"), "failed", 2),
        (reads(1), "failed", None),
    ],
)
def test_who_reads_what(second, status, step):
    verdict = data.compare(records(reads(0, "ab", "cd"), second))
    assert (verdict.status, verdict.step) == (status, step)
