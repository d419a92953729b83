"""What a schedule, Adam and MoE's balancing do, by their definitions."""

import math
from collections.abc import Sequence

import numpy as np

from titancheck.worker.protocol import Adam, Schedule

DECAYS = {
    "linear": lambda done: 1 - done,
    "sqrt": lambda done: 1 - math.sqrt(done),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


def factor_at(schedule: Schedule, step: int) -> float:
    """Up during the warm-up, level, then down so that the step after the last would have the least rate."""
    total = schedule.total_steps
    warmup = min(schedule.warmup_steps, total)
    decay = (
        total - warmup
        if schedule.decay_ratio is None
        else min(round(total * schedule.decay_ratio), total - warmup)
    )
    if step <= warmup:
        return step / warmup
    done = max(0, step - (total + 1 - decay)) / (decay or 1)
    return schedule.least_factor + (1 - schedule.least_factor) * DECAYS[schedule.decay_type](done)


class AdamState:
    def __init__(self, adam: Adam) -> None:
        self._adam, self._steps = adam, 0
        self._first = self._second = np.zeros(1)

    def update(self, weights: np.ndarray, gradient: np.ndarray, rate: float) -> np.ndarray:
        adam, (beta1, beta2) = self._adam, self._adam.betas
        decay = adam.weight_decay * weights
        gradient = gradient if adam.decoupled else gradient + decay
        self._steps += 1
        self._first = beta1 * self._first + (1 - beta1) * gradient
        self._second = beta2 * self._second + (1 - beta2) * gradient**2
        mean, square = self._first / (1 - beta1**self._steps), self._second / (1 - beta2**self._steps)
        return -rate * (mean / (np.sqrt(square) + adam.eps) + decay * adam.decoupled)


def bias_update(tokens: Sequence[float], size: float) -> np.ndarray:
    """Up for an expert with fewer tokens than the mean, down for one with more, and zero in sum."""
    signs = np.sign(np.mean(tokens) - np.array(tokens))
    return size * (signs - signs.mean())
