"""Token samples on disk, and the order in which the ranks read them."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

FORMAT = 2
IGNORE = -100  # the label that torchtitan leaves out of the loss


class Sample(NamedTuple):
    tokens: list[int]
    trained: list[bool]  # for each token: is the model taught to produce it?


def save_samples(folder: Path, samples: Sequence[Sample], once: bool = False) -> None:
    """With `once`, a stream gives each a single time, and then rows without a label."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(
        folder / "samples.npz",
        format=FORMAT,
        once=once,
        tokens=np.concatenate([np.array(sample.tokens, np.int32) for sample in samples]),
        trained=np.concatenate([np.array(sample.trained, bool) for sample in samples]),
        starts=np.cumsum([0, *(len(sample.tokens) for sample in samples)]),
    )


def load_samples(folder: Path) -> list[Sample]:
    with np.load(folder / "samples.npz") as stored:
        tokens, trained = (np.split(stored[name], stored["starts"][1:-1]) for name in ("tokens", "trained"))
    return [Sample(one.tolist(), marks.tolist()) for one, marks in zip(tokens, trained, strict=True)]


class SampleStream:
    """An endless sequence that is shuffled anew each epoch, and does not depend on the layout."""

    def __init__(self, folder: Path, seq_len: int, seed: int) -> None:
        with np.load(folder / "samples.npz") as stored:
            if stored["format"] != FORMAT:
                raise ValueError(f"{folder} has format {stored['format']}, not {FORMAT}. Prepare it again.")
            self._tokens, self._trained, self._starts = stored["tokens"], stored["trained"], stored["starts"]
            self._once = bool(stored["once"])
        if np.diff(self._starts).max() > seq_len + 1:
            raise ValueError(f"{folder} was prepared for a seq_len above {seq_len}. Prepare it again.")
        self._seq_len, self._seed = seq_len, seed

    def at(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and labels. A sample has a row to itself, so that it attends to no other."""
        count = len(self._starts) - 1
        index = _order(count, self._seed, position // count)[position % count]
        span = slice(self._starts[index], self._starts[index + 1])
        tokens, trained = self._tokens[span], self._trained[span]
        inputs, labels = np.zeros(self._seq_len, np.int64), np.full(self._seq_len, IGNORE, np.int64)
        inputs[: len(tokens) - 1] = tokens[:-1]
        if position < count or not self._once:
            labels[: len(tokens) - 1] = np.where(trained[1:], tokens[1:], IGNORE)
        return inputs, labels


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
