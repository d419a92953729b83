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


@dataclass(frozen=True)
class Digest:
    """Of a module's output, or of that output's gradient."""

    size: float  # the root of its mean square
    means: np.ndarray  # of a few strides. They move as much as the elements do, whichever way those move.
    count: float

    def distance(self, wanted: "Digest") -> float:
        # Means may happen to be far smaller than chance makes them, which is this.
        by_chance = wanted.size / wanted.count**0.5
        moved = np.linalg.norm(self.means - wanted.means) / max(
            float(np.linalg.norm(wanted.means)), by_chance
        )
        return max(float(moved), abs(self.size / wanted.size - 1))


def digests(records: Records, step: int, kind: str) -> dict[str, Digest]:
    """Of each module's "output" or its "gradient", in the order of the forward pass."""
    sums: dict[str, np.ndarray] = {}
    # In its first step a pipeline also runs on junk, to learn shapes.
    for rank in records.ranks if step > 1 or records.built.layout["pp"] == 1 else ():
        for name, seen in rank.by_step(Tensors)[step].modules.items():
            if kind in seen:
                sums[name] = sums.get(name, 0) + np.array(seen[kind])
    return {
        name: Digest((one[1] / one[0]) ** 0.5, one[2:] / one[0], one[0])
        for name, one in sums.items()
        if one[1]
    }
