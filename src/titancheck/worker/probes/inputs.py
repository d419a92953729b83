"""Weights and batches for parity, computed from positions alone, so that every layout gets the same."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..protocol import ParityProbe
from ..titan.batches import IGNORED, Rows
from ..titan.trainer import View
from . import shards
from .wrapping import around

_TABLE = 1 << 20


def weights(shard: shards.Shard, name: str, step: int, asked: ParityProbe) -> np.ndarray:
    """Values that keep activations near 1, so that attention is sharp. `name` is the one that seeds them."""
    salt, nudge = (asked.seed, step), asked.nudge
    if asked.zeroed and re.search(asked.zeroed, shard.name):
        centre, spread = 0.0, 0.0
    elif len(shard.shape) >= 2:
        centre, spread = 0.0, math.sqrt(3 / shard.shape[-1])
    else:
        centre, spread = (1.0, 0.2) if name.endswith(("weight", "scale")) else (0.0, 0.1)
    local_shape = [len(along) for along in shard.positions]
    if asked.sketch and len(shard.shape) >= 2:
        return _from_a_table(shard, name, spread, salt, nudge).reshape(local_shape)
    result = np.empty(math.prod(local_shape), np.float32)
    for part, flat in shard.chunks():
        exact = centre + spread * shards.uniform(flat, name, *salt)
        result[part] = (
            exact * (1 + nudge * shards.uniform(flat, name, *salt, "nudge").astype(float)) if nudge else exact
        )
    return result.reshape(local_shape)


def _from_a_table(
    shard: shards.Shard, name: str, spread: float, salt: tuple[int, int], nudge: float
) -> np.ndarray:
    """For a large model. Each row is a stretch of one random table, which takes a copy and no hashing."""
    rows, columns = shard.as_matrix()
    stretches = np.lib.stride_tricks.sliding_window_view(
        _table(shard.shape[-1], spread, salt, nudge), shard.shape[-1]
    )
    starts = (shards.mix(rows, name, *salt) % np.uint64(len(stretches))).astype(np.intp)
    if len(columns) == shard.shape[-1]:
        return np.asarray(stretches[starts])
    return np.asarray(stretches[starts[:, None], columns])


@functools.lru_cache(maxsize=8)
def _table(width: int, spread: float, salt: tuple[int, int], nudge: float) -> np.ndarray:
    places = np.arange(_TABLE + width)
    exact = spread * shards.uniform(places, "table", *salt)
    return (exact * (1 + nudge * shards.uniform(places, "nudge", *salt).astype(float))).astype(np.float32)


def bias(shard: shards.Shard, salt: tuple[int, int]) -> np.ndarray:
    """A router's balancing bias: large enough to move some tokens, too small to starve an expert."""
    return 0.01 * shards.uniform(shard.positions[0], shard.name, *salt)


@dataclass
class Batches:
    """Each data rank takes its own rows of the global batch."""

    view: View
    asked: ParityProbe
    vocab_size: int
    end_of_text: int | None
    has_positions: bool = False
    dealt: int = 0

    def like(self, real: Rows) -> Rows:
        """The next rows, shaped like the loader's own."""
        like_inputs, like_labels = real
        if unknown := sorted(like_inputs.keys() - {"input", "positions"}):
            raise ValueError(
                f"parity makes up token batches, and cannot make up the loader's inputs {unknown}"
            )
        (rank, ranks), (rows, length), step = self.view.data_rank(), like_labels.shape, self.view.step
        share = self.asked.global_batch // ranks
        first, self.dealt = rank * share + self.dealt % share, self.dealt + rows
        made = rows_at(
            np.arange(first, first + rows), length, step, self.asked, self.vocab_size, self.end_of_text
        )
        self.has_positions = "positions" in like_inputs
        return {name: made[0][name].to(like.dtype) for name, like in like_inputs.items()}, made[1]


def rows_at(
    samples: np.ndarray, length: int, step: int, asked: ParityProbe, vocab_size: int, end_of_text: int | None
) -> Rows:
    """These samples of a step's global batch."""
    samples = samples[:, None]
    bits = shards.mix(samples * (length + 1) + np.arange(length + 1), "tokens", asked.seed, step)
    tokens = (bits % np.uint64(vocab_size)).astype(np.int64)
    if end_of_text is not None and end_of_text < vocab_size:
        tokens[bits >> np.uint64(59) == 0] = end_of_text  # gives document masks something to do
    labels = tokens[:, 1:].copy()
    if step > 1 and asked.unequal_labels:
        # So a trainer that averages each rank's mean loss gets a different gradient.
        labels[np.arange(length) < samples * length // (2 * asked.global_batch)] = IGNORED
    # Positions restart with each document, which is how some trainers tell documents apart.
    starts = np.where(np.roll(tokens[:, :-1] == end_of_text, 1, axis=1), np.arange(length), 0)
    inputs = {
        "input": tokens[:, :-1].copy(),
        "positions": np.arange(length) - np.maximum.accumulate(starts, axis=1),
    }
    return {name: torch.from_numpy(one) for name, one in inputs.items()}, torch.from_numpy(labels)


def hold(view: View, pattern: str) -> None:
    """The parameters that match get a gradient of zero, and the buffers keep their values."""

    def matching(tensors: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        return [tensor for name, tensor in tensors.items() if re.search(pattern, name)]

    parameters = matching(shards.parameters(view.model_parts))

    def zero(*_: object) -> None:
        for parameter in parameters:
            if parameter.grad is not None:
                shards.local(parameter.grad).zero_()

    register_optimizer_step_pre_hook(zero)  # one in the backward pass steps before any clipping

    @around(*view.clip)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        zero()
        return clip(*args, **kwargs)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        buffers = list(map(shards.local, matching(shards.saved_buffers(view.model_parts))))
        before = [one.clone() for one in buffers]
        outcome = run(*args, **kwargs)
        for buffer, value in zip(buffers, before, strict=True):
            buffer.copy_(value)
        return outcome


def nudge_first_weights(view: View, nudge: float) -> None:
    """Move the trainer's own starting weights by up to that share, to see how far rounding can carry."""

    def move(_: int) -> None:
        for name, parameter in shards.parameters(view.model_parts).items():
            array = shards.values(parameter).ravel()
            for part, flat in shards.shard_of(name, parameter).chunks():
                array[part] *= 1 + nudge * shards.uniform(flat, "nudge").astype(float)
            shards.local(parameter).copy_(torch.from_numpy(array).view(shards.local(parameter).shape))

    view.on_start(move)
