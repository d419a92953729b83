"""A digest of every sample that the trainer's own loader hands to a step."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch

from ..journal import Journal
from .wrapping import around


def attach(trainer: Any, journal: Journal) -> None:
    @around(trainer, "batch_generator")
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for inputs, labels in generate(*args, **kwargs):
            columns = [
                value
                for value in (*inputs.values(), labels)
                if torch.is_tensor(value) and value.shape[:1] == labels.shape[:1]
            ]
            journal.write(
                "batch", step=trainer.step, samples=[_digest(columns, row) for row in range(len(labels))]
            )
            yield inputs, labels


def _digest(columns: list[torch.Tensor], row: int) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for column in columns:
        digest.update(column[row].detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
