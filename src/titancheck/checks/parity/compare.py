"""Relative errors against the reference, and the tolerances that its own noise allows."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from titancheck.checks.noise import FLOAT32, Precision
from titancheck.checks.parity.tensors import BIAS_UPDATE, KINDS, tensors_at
from titancheck.launch.records import Records
from titancheck.worker.protocol import Step, Tensors

SCALARS: dict[Literal["loss", "grad_norm"], str] = {"loss": "loss", "grad_norm": "gradient norm"}
# A tensor that is zero but for rounding, such as a key bias's gradient, is measured against its peers.
_NEGLIGIBLE = 1e-3
_ANY_FINITE = 1e9


@dataclass(frozen=True)
class Difference:
    step: int
    kind: str  # one of KINDS, or a scalar's name
    name: str
    error: float  # relative, in the 2-norm; infinite for a mismatch
    ratio: float = math.nan  # the multiple of the reference that fits best
    residual: float = math.nan  # the relative error that remains after that
    mismatch: str = ""  # why the two cannot be compared


@dataclass(frozen=True)
class Tolerances:
    own: Mapping[tuple[str, str], float]
    typical: float  # of gradients; also what the loss and the gradient norm are held to
    unjudged: tuple[str, ...] = ()  # parameters whose update is mostly noise in the reference itself

    def of(self, difference: Difference) -> float:
        return self.own.get((difference.kind, difference.name), self.typical)


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    tolerances: Tolerances

    @property
    def failures(self) -> list[Difference]:
        return [one for one in self.differences if not one.error <= self.tolerances.of(one)]  # a NaN fails

    @property
    def first_step(self) -> int | None:
        return min((one.step for one in self.failures), default=None)

    @property
    def gradients(self) -> list[Difference]:
        return [one for one in self.differences if one.kind == "gradient"]

    @property
    def typical_tolerance(self) -> float:
        return self.tolerances.typical

    @property
    def errors(self) -> dict[str, list[float]]:
        """For each parameter, the error that came closest to its tolerance, or furthest past it."""
        # Clipping spreads one wrong gradient over all parameters, which would hide where it began.
        wrong = any(one.kind == "gradient" for one in self.failures)
        shown = [one for one in (self.gradients if wrong else self.differences) if one.name]
        ranked = sorted(shown, key=self._share)
        closest = {one.name: [min(one.error, 1e9), self.tolerances.of(one)] for one in ranked}
        return {one.name: closest[one.name] for one in shown}

    def without(self, kind: str, step: int) -> "Comparison":
        kept = [one for one in self.differences if one.mismatch or (one.kind, one.step) != (kind, step)]
        return Comparison(kept, self.tolerances)

    def confined_to(self, pattern: str) -> bool:
        """Whether just the gradients that match are wrong, while the others, the loss and biases agree."""
        wrong = {one.name for one in self.failures if one.kind in ("gradient", "loss", BIAS_UPDATE)}
        expected = {one.name for one in self.gradients if re.search(pattern, one.name)}
        return wrong == expected and not any(one.mismatch for one in self.failures)

    def summary(self) -> str:
        steps = len({one.step for one in self.differences})
        largest = max(self.gradients or self.differences, key=lambda one: one.error)
        used = max(map(self._share, self.differences))
        return (
            f"{len(self.errors)} parameters agree with the reference over {steps} steps: "
            f"largest {largest.kind} error {largest.error:.1e}, and at most {used:.0%} of any tolerance used"
        )

    def _share(self, one: Difference) -> float:
        return math.inf if math.isnan(one.error) else one.error / self.tolerances.of(one)


def compare(ours: Records, reference: Records, tolerances: Tolerances) -> Comparison:
    return Comparison(list(_differences(ours, reference)), tolerances)


def measure_noise(twin: Records, reference: Records, precision: Precision) -> Tolerances:
    """The twin's weights differ from the reference's by rounding alone, so its errors are noise."""
    noise: dict[str, dict[str, float]] = defaultdict(dict)
    for one in _differences(twin, reference):
        if one.name:
            noise[one.kind][one.name] = max(one.error, noise[one.kind].get(one.name, precision.epsilon))
    usual = {kind: statistics.median(by_name.values()) for kind, by_name in noise.items()}

    def tolerance(level: float) -> float:
        return min(precision.margin * level, precision.ceiling)

    # One parameter's noise is a small sample, so none counts as quieter than the median.
    own = {
        (kind, name): tolerance(max(level, usual[kind]))
        for kind in noise
        for name, level in noise[kind].items()
    }
    # In 16 bits Adam's momentum can all but cancel a small tensor's update. Its gradient is still judged.
    noisy = [name for name, level in noise["update"].items() if 2 * level > precision.ceiling]
    unjudged = tuple(name for name in noisy if precision is not FLOAT32 and ("gradient", name) in own)
    own |= {("update", name): _ANY_FINITE for name in unjudged}
    return Tolerances(own, tolerance(usual.get("gradient", usual["update"])), unjudged)


def _differences(ours: Records, reference: Records) -> Iterator[Difference]:
    for step in reference.ranks[0].by_step(Tensors):
        found, wanted = tensors_at(ours, step), tensors_at(reference, step)
        for kind in KINDS:
            norms = [_norm(tensor.copies[0]) for (of, _), tensor in wanted.items() if of == kind]
            floor = max(_NEGLIGIBLE * statistics.median(norms or [0]), 1e-30)
            for which in (which for which in wanted | found if which[0] == kind):
                if which not in found or which not in wanted:
                    side = "the case" if which in wanted else "the reference"
                    yield Difference(step, *which, math.inf, mismatch=f"missing in {side}")
                elif found[which].shape != wanted[which].shape:
                    yield Difference(
                        step, *which, math.inf, mismatch="of another shape than in the reference"
                    )
                else:
                    for copy in found[which].copies:
                        yield Difference(step, *which, *_distance(copy, wanted[which].copies[0], floor))
        for key, kind in SCALARS.items():
            values = {
                value for rank in ours.ranks if (value := getattr(rank.by_step(Step)[step], key)) is not None
            }
            if not values or step not in reference.curve(key):
                yield Difference(step, kind, "", math.inf, mismatch="not reported")
                continue
            for value in values:
                yield Difference(
                    step,
                    kind,
                    "",
                    *_distance(np.array([value]), np.array([reference.curve(key)[step]]), 1e-30),
                )


def _distance(found: np.ndarray, wanted: np.ndarray, floor: float) -> tuple[float, float, float]:
    size = _norm(wanted)
    ratio = _dot(found, wanted) / size**2 if size else math.nan
    residual = _norm(found - ratio * wanted) / max(_norm(found), 1e-30)
    return _norm(found - wanted) / max(size, floor), ratio, residual


def _dot(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.einsum("i,i", one, other))  # not BLAS, whose threads would spin on the ranks' cores


def _norm(vector: np.ndarray) -> float:
    return math.sqrt(_dot(vector, vector))
