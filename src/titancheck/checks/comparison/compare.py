"""Relative errors against another side, and the tolerances that its own noise allows."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from titancheck.checks.comparison.tensors import BIAS_UPDATE, KINDS, digests, tensors_at
from titancheck.checks.noise import (
    FLOAT32,
    LEAST_SCALE_TOLERANCE,
    SCALE_MARGIN,
    SMALLEST_SCALE_SEEN,
    Precision,
)
from titancheck.launch.records import Records
from titancheck.worker.protocol import Step, Tensors

SCALARS: dict[Literal["loss", "grad_norm"], str] = {"loss": "loss", "grad_norm": "gradient norm"}
LOGITS = "logits"
SCALE = "scale"  # of a parameter's gradient, over all steps. Rounding has no bias, so it leaves this alone.
OF_A_STEP = (*KINDS, *SCALARS.values())
# A tensor that is zero but for rounding, such as a key bias's gradient, is measured against its peers.
_NEGLIGIBLE = 1e-3
_ANY_FINITE = 1e9


@dataclass(frozen=True)
class Difference:
    step: int
    kind: str  # one of OF_A_STEP, LOGITS or SCALE
    name: str
    error: float  # relative, in the 2-norm; infinite for a mismatch
    ratio: float = math.nan  # the multiple of the other side that fits best
    residual: float = math.nan  # the relative error that remains after that
    mismatch: str = ""  # why the two cannot be compared


@dataclass(frozen=True)
class Tolerances:
    own: Mapping[tuple[str, str], float]
    typical: float  # of gradients; also what the logits, the loss and the gradient norm are held to
    unjudged: tuple[str, ...] = ()  # parameters whose update is mostly noise on the other side itself
    kinds: Collection[str] = OF_A_STEP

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
    def too_noisy(self) -> list[str]:
        """The parameters whose gradient could be off by SMALLEST_SCALE_SEEN, for all that was measured."""
        scales = (one for one in self.differences if one.kind == SCALE)
        doubtful = (
            one for one in scales if one.error + self.tolerances.of(one) / SCALE_MARGIN >= SMALLEST_SCALE_SEEN
        )
        return list(dict.fromkeys(one.name for one in doubtful))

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
        wrong = {one.name for one in self.failures if one.kind in ("gradient", SCALE, "loss", BIAS_UPDATE)}
        wrong = wrong or {one.name for one in self.failures if one.kind == "clipped gradient"}
        expected = {one.name for one in self.gradients if re.search(pattern, one.name)}
        return wrong == expected and not any(one.mismatch for one in self.failures)

    def summary(self, against: str) -> str:
        steps = len({one.step for one in self.differences})
        largest = max(self.gradients or self.differences, key=lambda one: one.error)
        used = max(map(self._share, self.differences))
        return (
            f"{len(self.errors)} parameters agree with {against} over {steps} steps: "
            f"largest {largest.kind} error {largest.error:.1e}, and at most {used:.0%} of any tolerance used"
        )

    def _share(self, one: Difference) -> float:
        return math.inf if math.isnan(one.error) else one.error / self.tolerances.of(one)


def compare(ours: Records, other: Records, tolerances: Tolerances) -> Comparison:
    differences = list(_differences(ours, other, tolerances.kinds))
    # Noise moves a gradient's scale no further than its direction, however far the twin's went.
    own, turned = dict(tolerances.own), _levels(differences, lambda one: one.residual)
    for name, each in _scalable(differences).items():
        if (SCALE, name) in own:
            ratio = statistics.fmean(one.ratio for one in each)
            differences.append(Difference(differences[0].step, SCALE, name, abs(ratio - 1), ratio, 0))
            own[SCALE, name] = max(min(own[SCALE, name], SCALE_MARGIN * turned[name]), LEAST_SCALE_TOLERANCE)
    return Comparison(differences, replace(tolerances, own=own))


def measure_noise(
    twin: Records, other: Records, precision: Precision, kinds: Collection[str] = OF_A_STEP
) -> Tolerances:
    """The twin's weights differ from the other side's by rounding alone, so its errors are noise."""
    differences = list(_differences(twin, other, kinds))
    noise: dict[str, dict[str, float]] = defaultdict(dict)
    for one in differences:
        if one.name:
            noise[one.kind][one.name] = max(one.error, noise[one.kind].get(one.name, precision.epsilon))
    usual = {kind: statistics.median(by_name.values()) for kind, by_name in noise.items()}
    # One parameter's noise is a small sample, so none counts as quieter than the median.
    own = {
        (kind, name): precision.tolerance(max(level, usual[kind]))
        for kind in noise
        for name, level in noise[kind].items()
    }
    # In 16 bits Adam's momentum can all but cancel a small tensor's update. Its gradient is still judged.
    noisy = [name for name, level in noise["update"].items() if 2 * level > precision.ceiling]
    unjudged = tuple(name for name in noisy if precision is not FLOAT32 and ("gradient", name) in own)
    own |= {("update", name): _ANY_FINITE for name in unjudged}
    if precision is not FLOAT32:
        own |= {
            (SCALE, name): SCALE_MARGIN * level
            for name, level in _levels(differences, lambda one: one.ratio - 1).items()
        }
    return Tolerances(own, precision.tolerance(usual.get("gradient") or usual["update"]), unjudged, kinds)


def distance(found: np.ndarray, wanted: np.ndarray, floor: float = 1e-30) -> tuple[float, float, float]:
    """A `Difference`'s error, ratio and residual."""
    size = norm(wanted)
    ratio = _dot(found, wanted) / size**2 if size > floor else math.nan
    residual = norm(found - ratio * wanted) / max(norm(found), 1e-30)
    return norm(found - wanted) / max(size, floor), ratio, residual


def differs(found: float, wanted: float, tolerance: float) -> bool:
    return not distance(np.array([found]), np.array([wanted]))[0] <= tolerance


def largest_error(found: Mapping[int, float], wanted: Mapping[int, float]) -> float:
    """Between two curves, at the steps that both have. A zero has no relative error."""
    return max((abs(one / wanted[step] - 1) for step, one in found.items() if wanted.get(step)), default=0)


def norm(vector: np.ndarray) -> float:
    return math.sqrt(_dot(vector, vector))


def _scalable(differences: list[Difference]) -> dict[str, list[Difference]]:
    """Each parameter's gradients, at each step and in each copy. A negligible one has no scale."""
    by_name = defaultdict(list)
    for one in differences:
        if one.kind == "gradient" and not math.isnan(one.ratio):
            by_name[one.name].append(one)
    return by_name


def _levels(differences: list[Difference], of: Callable[[Difference], float]) -> dict[str, float]:
    """For each parameter, the root mean square of that measure, or the median one's if that is larger."""
    levels = {
        name: math.hypot(*map(of, each)) / len(each) ** 0.5 for name, each in _scalable(differences).items()
    }
    usual = statistics.median(levels.values() or [0])
    return {name: max(level, usual) for name, level in levels.items()}


def _differences(ours: Records, other: Records, kinds: Collection[str]) -> Iterator[Difference]:
    for step in other.ranks[0].by_step(Tensors):
        found, wanted = tensors_at(ours, step), tensors_at(other, step)
        for kind in (kind for kind in KINDS if kind in kinds):
            norms = [norm(tensor.copies[0]) for (of, _), tensor in wanted.items() if of == kind]
            floor = max(_NEGLIGIBLE * statistics.median(norms or [0]), 1e-30)
            for which in (which for which in wanted | found if which[0] == kind):
                unlike = Difference(step, *which, math.inf)
                if which not in found or which not in wanted:
                    yield replace(
                        unlike, mismatch=f"missing in {'the case' if which in wanted else 'the reference'}"
                    )
                elif found[which].shape != wanted[which].shape:
                    yield replace(unlike, mismatch="of another shape than in the reference")
                else:
                    for copy in found[which].copies:
                        yield Difference(step, *which, *distance(copy, wanted[which].copies[0], floor))
        if LOGITS in kinds:
            outputs, due = digests(ours, step, "output"), digests(other, step, "output")
            for head in outputs.keys() & due.keys() & {"output", "lm_head"}:
                yield Difference(step, LOGITS, "", outputs[head].distance(due[head]))
        for key, kind in ((key, kind) for key, kind in SCALARS.items() if kind in kinds):
            values = {getattr(rank.by_step(Step)[step], key) for rank in ours.ranks} - {None}
            if not values or step not in other.curve(key):
                yield Difference(step, kind, "", math.inf, mismatch="not reported")
                continue
            for value in values:
                yield Difference(
                    step, kind, "", *distance(np.array([value]), np.array([other.curve(key)[step]]))
                )


def _dot(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.einsum("i,i", one, other))  # not BLAS, whose threads would spin on the ranks' cores
