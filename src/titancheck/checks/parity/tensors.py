"""Puts the ranks' shares of each recorded tensor together."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from titancheck.launch.records import Records
from titancheck.worker.protocol import Built, Tensors

BIAS_UPDATE = "bias update"  # of the bias with which an MoE router balances its experts
KINDS = ("gradient", "clipped gradient", "update", BIAS_UPDATE)


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    copies: list[np.ndarray]  # flat or sketched; one for each rank that claims to hold the same values


def tensors_at(records: Records, step: int) -> dict[tuple[str, str], Tensor]:
    """By kind and parameter name."""
    shares: dict[tuple[str, str], dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    shapes = {}
    for rank in records.ranks:
        stored, offset = np.load(records.folder / f"rank{rank.rank}.step{step}.npy"), 0
        for entry in rank.by_step(Tensors)[step].index:
            shares[entry.kind, entry.name][entry.key].append(stored[offset : offset + entry.size])
            shapes[entry.kind, entry.name] = entry.shape
            offset += entry.size
    return {which: Tensor(shapes[which], _add_up(list(by_key.values()))) for which, by_key in shares.items()}


def _add_up(shards: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [
        np.array([copies[index % len(copies)] for copies in shards], np.float64).sum(axis=0)
        for index in range(max(map(len, shards)))
    ]


def tokens_by_step(records: Records) -> dict[int, int]:
    """How many labels count towards the loss of each step's global batch."""
    readers = {rank.the(Built).data_rank: rank.by_step(Tensors) for rank in records.ranks}.values()
    return {
        step: sum(events[step].tokens for events in readers) for step in records.ranks[0].by_step(Tensors)
    }


def mean_squares(records: Records, step: int, kind: str) -> dict[str, float]:
    """Of each module's "output" or its "gradient", in the order of the forward pass."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for rank in records.ranks:
        for name, seen in rank.by_step(Tensors)[step].modules.items():
            squares, count = seen.get(kind, (0, 0))
            sums[name][0] += squares
            sums[name][1] += count
    return {name: squares / count for name, (squares, count) in sums.items() if count}
