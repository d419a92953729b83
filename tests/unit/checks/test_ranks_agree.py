"""The replicas and data checks."""

import pytest
from fake_records import built, records

from titancheck.checks import data, replicas
from titancheck.worker.protocol import Batch, Content, Document, Start, State


def weights(*steps, **facts):
    return [
        built(**facts),
        *(State(at, held) for at, held in enumerate(steps)),
    ]


def reads(data_rank, *steps, **facts):
    batches = (Batch(at + 1, tuple(got)) for at, got in enumerate(steps))
    return [built(data_rank=data_rank, **facts), Start(0), *batches]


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
    verdict = data.find(records(reads(0, "ab", "cd"), second)).verdict("data", [])
    assert (verdict.status, verdict.step) == (status, step)


def texts(*readers):
    return [Document(reader, text) for reader, each in enumerate(readers) for text in each]


DOZEN = "abcdefghijkl"


@pytest.mark.parametrize(
    ("events", "words"),
    [
        (reads(0, "ab", "ab", "cd", "cd"), "trains on 2 of its 8 samples again"),
        (reads(0, "ab", "cd", "ab", "cd"), ""),
        (reads(0, "ab", "ab") + texts("xy", "xy"), "among its workers"),
        (reads(0, "ab", "ab", "cd") + texts("xyxyx"), ""),
        (reads(0, "ab", indexed_data=True) + texts(DOZEN * 2), "in the same order in each epoch"),
        (reads(0, "ab", indexed_data=True) + texts(DOZEN + DOZEN[::-1]), ""),
        (reads(0, "ab") + texts(DOZEN * 2), ""),
        ([*reads(0, "ab"), Content(1, "shifted"), Content(2, "shifted", "it is not")], "it is not"),
    ],
    ids=["twice", "epochs", "workers", "short epochs", "unshuffled", "shuffled", "stream", "content"],
)
def test_how_often_and_in_what_order(events, words):
    wrong = "".join(data.find(records(events)).wrong)
    assert words in wrong
    assert bool(wrong) == bool(words)
