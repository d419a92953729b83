from types import SimpleNamespace

import pytest
import torch

from titancheck.worker.probes import content

END = torch.tensor([2])


def flaws(tokens, labels, positions=None, one_run=False):
    inputs = {"input": torch.tensor([tokens])} | (
        {"positions": torch.tensor([positions])} if positions else {}
    )
    return "".join(content.of_rows(inputs, torch.tensor([labels]), END, one_run).values())


@pytest.mark.parametrize(
    "batch",
    [
        ([5, 6, 2, 1, 7], [6, 2, 1, 7, 8]),
        ([5, 6, 2, 1, 7], [6, 2, 1, 7, 8], [0, 1, 2, 0, 1]),
        ([5, 6, 1, 7, 8], [6, 2, 7, 8, 9], [0, 1, 0, 1, 2]),
        ([5, 2, 6, 7, 2], [-100, -100, 7, 2, -100], [0, 1, 2, 3, 0]),
    ],
    ids=["packed", "with positions", "its end only as a label", "a conversation and padding"],
)
def test_each_way_of_packing_passes(batch):
    assert flaws(*batch) == ""


def test_a_document_longer_than_the_context_may_restart_there():
    rows = {"input": torch.tensor([[2, 5, 6], [7, 8, 9]]), "positions": torch.tensor([[0, 0, 1], [2, 0, 1]])}
    assert not any(content.of_rows(rows, torch.tensor([[5, 6, 7], [8, 9, 4]]), END, True).values())


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (([5, 6, 7], [5, 6, 7]), "not the next input"),
        (([5, 6, 7], [7, 8, 9]), "not the next input"),
        (([5, 6, 7], [6, 7, 8], [9, 10, 11]), "do not start at 0"),
        (([5, 6, 7], [6, 7, 8], [0, 1, 3]), "neither count up nor restart"),
        (([5, 6, 7], [6, 7, 8], [0, 1, 0]), "restart inside a document"),
        (([5, 2, 1, 7], [2, 1, 7, 8], [0, 1, 2, 3]), "run on past a document's end"),
    ],
)
def test_each_flaw_is_named(batch, words):
    assert words in flaws(*batch)


@pytest.mark.parametrize(
    ("starts", "words"), [([0, 2, 4], ""), ([0, 4], "joins two"), ([0, 1, 2, 4], "splits a")]
)
@pytest.mark.parametrize("kind", ["flex", "varlen"])
def test_a_mask_must_part_the_documents_and_nothing_else(kind, starts, words):
    edges = torch.tensor(starts)
    flex = SimpleNamespace(
        mask_mod=lambda b, h, q, k: (
            torch.bucketize(q, edges, right=True) == torch.bucketize(k, edges, right=True)
        )
    )
    mask = flex if kind == "flex" else SimpleNamespace(cu_seq_q=edges)
    (flaw,) = content.of_masks(mask, torch.tensor([[5, 2, 1, 6]]), None, END).values()
    assert words in flaw
    assert bool(flaw) == bool(words)


def test_a_document_ends_with_the_token_that_the_tokenizer_s_files_name(tmp_path):
    from titancheck.plan.assets import stand_ins

    endings = content.declared_endings(str(stand_ins(tmp_path) / "tokenizer"))
    assert [any(content.of_document(tokens, endings).values()) for tokens in ([1, 5, 2], [1, 5])] == [
        False,
        True,
    ]
