"""A digest of every sample that the trainer's own loader hands to a step."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch

from ..journal import Journal
from ..protocol import Batch
from ..titan.batches import rows_of
from ..titan.trainer import View
from .wrapping import around


def attach(view: View, length: int, journal: Journal) -> None:
    @around(*view.batches)
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for batch in generate(*args, **kwargs):
            inputs, labels = rows_of(batch, length)
            columns = [
                value
                for value in (*inputs.values(), labels)
                if torch.is_tensor(value) and value.shape[:1] == labels.shape[:1]
            ]
            journal.write(Batch(view.step, tuple(_digest(columns, row) for row in range(len(labels)))))
            yield batch


def _digest(columns: list[torch.Tensor], row: int) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for column in columns:
        digest.update(column[row].detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
