"""No two parts of the model start from one random stream, and each is drawn as in the plain layout."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from titancheck.checks import controlled
from titancheck.checks.controlled import Controlled, each_computation
from titancheck.checks.findings import Findings, Flaws
from titancheck.checks.noise import OF_A_SUM, STANDARD_ERRORS
from titancheck.checks.trial import Check, always, needs_steps
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import kinds_of
from titancheck.worker.protocol import Initial


def find(own: Records, reference: Records | None) -> Findings:
    found = Findings()
    if own.built.layout["pp"] > 1:
        found.judge("pipeline stages have seeds of their own", _shared_seeds(own))
    found.judge("no shard or expert repeats another's random stream", _repeats(own))
    if reference:
        unlike = statistics(own, reference)
        for flaw in unlike.values():
            found.fail(flaw)
        if not unlike:
            found.right.append("each parameter's mean and spread are the plain layout's")
    return found


def _shared_seeds(records: Records) -> Flaws:
    for one, other in itertools.combinations((rank.the(Initial) for rank in records.ranks), 2):
        if one.seed == other.seed and one.stage != other.stage:
            yield f"pipeline stages {one.stage} and {other.stage} draw their weights with the same seed", None


def _repeats(records: Records) -> Flaws:
    once = {name: group[0] for group in records.built.tied for name in group}
    pieces: dict[str, dict[tuple[str, str, int], None]] = defaultdict(dict)
    for shard in (shard for rank in records.ranks for shard in rank.the(Initial).shards):
        for expert, order in enumerate(shard.orders):
            pieces[order][once.get(shard.name, shard.name), shard.key, expert] = None
    for (first, key, _), (second, other_key, _), *_ in (
        one for order, one in pieces.items() if order and len(one) > 1
    ):
        within = f"two {'shards' if key != other_key else 'experts'} of {first}"
        yield f"{within if first == second else f'{first} and {second}'} start from one random stream", None


def statistics(own: Records, reference: Records) -> dict[str, str]:
    """A flaw for each kind of parameter, so that a known one hides no other."""
    ours, theirs, unlike = _moments(own), _moments(reference), dict[str, str]()
    # One number has no spread to hold it to.
    for name in (name for name in theirs if name in ours and theirs[name].count > 1):
        one, other = ours[name], theirs[name]
        if not (one.agrees_with(other, 1) and one.agrees_with(other, 2)):
            (kind,) = kinds_of([name])
            unlike.setdefault(kind, f"{kind} starts unlike the plain layout's: {name} has {one}, not {other}")
    return unlike


@dataclass(frozen=True)
class _Moments:
    count: float
    means: np.ndarray  # of the powers, from the zeroth to the fourth

    def agrees_with(self, other: "_Moments", power: int) -> bool:
        share = 1 / self.count + 1 / other.count
        # A few elements say little about their own spread, so take the larger estimate, and widen it.
        error = math.sqrt(max(self._variance(power), other._variance(power)) * share) * (1 + 30 * share)
        found, wanted = self.means[power], other.means[power]
        return bool(abs(found - wanted) <= STANDARD_ERRORS * error + OF_A_SUM * abs(wanted))

    def _variance(self, power: int) -> float:
        return max(float(self.means[2 * power] - self.means[power] ** 2), 0)

    def __str__(self) -> str:
        return f"mean {self.means[1]:.2g} and spread {self._variance(1) ** 0.5:.3g}"


def _moments(records: Records) -> dict[str, _Moments]:
    shards = {(one.name, one.key): one.moments for rank in records.ranks for one in rank.the(Initial).shards}
    sums: dict[str, np.ndarray] = {}
    for (name, _), moments in shards.items():
        sums[name] = sums.get(name, 0) + np.array(moments)
    return {name: _Moments(total[0], total / total[0]) for name, total in sums.items() if total[0]}


def _judge(launches: Controlled) -> Verdict:
    trial, own = launches.trial, launches.own
    if own.run.loads_weights:
        return Verdict("init", "not_run", "the case loads its initial weights")
    compared = not (controlled.obstacle(trial) or launches.is_own_reference)
    return find(own, launches.reference() if compared else None).verdict("init", trial.defects(launches.run))


CHECK = Check("init", lambda trial: each_computation(trial, _judge), ["initial"], needs_steps, always)
