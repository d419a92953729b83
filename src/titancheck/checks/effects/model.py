"""What the config asks of the model, where a fault leaves every number of a few steps plausible."""

import math

import numpy as np

from titancheck.checks.findings import Findings, Flaws
from titancheck.launch.records import Records
from titancheck.worker.protocol import Declared, Update

_LEAST_LOAD = 32  # tokens an expert, on average, from which an idle one is no chance


def split_sequence(records: Records, found: Findings) -> None:
    degree, run = records.built.layout["cp"], records.run
    # The last step, since a pipeline's first also runs to learn shapes.
    seen = max(rank.the(Update).tokens for rank in records.ranks)
    if degree > 1 and seen and len(records.ranks[0].all(Update)) > 1:
        whole = run.seq_len * run.local_batch * records.built.accumulation
        flaw = f"context parallelism is {degree}, and a rank's model gets all {seen} tokens of a step"
        found.expect(seen < whole, "each context-parallel rank gets a part of the sequence", flaw)


def reach_experts(fresh: Records, found: Findings) -> None:
    """`fresh` has unrelated weights in each step, so no choice of experts comes again by chance."""
    found.judge("no expert is shut out", _shut_out(fresh))


def _shut_out(fresh: Records) -> Flaws:
    loads: dict[str, dict[int, np.ndarray]] = {}
    for update in (one for rank in fresh.ranks for one in rank.all(Update)):
        for layer, counts in update.routed.items():
            steps = loads.setdefault(layer, {})
            steps[update.step] = steps.get(update.step, 0) + np.array(counts)
    for layer, steps in loads.items():
        idle, *others = (set(np.flatnonzero(counts == 0)) for counts in steps.values())
        first = next(iter(steps.values()))
        if idle and others and all(one == idle for one in others) and first.mean() >= _LEAST_LOAD:
            yield (
                f"{len(idle)} of the {len(first)} experts of {layer} get no token, whatever the weights",
                None,
            )


def keep_epsilons(records: Records, plain: Records, found: Findings) -> None:
    """Under activations near 1, a wrong one moves no number."""
    ours, due = (
        {name: value for rank in side.ranks for name, value in rank.the(Declared).epsilons.items()}
        for side in (records, plain)
    )
    flaws = (
        (f"a converter changes the epsilon of {name} from {due[name]:.3g} to {value:.3g}", None)
        for name, value in ours.items()
        if not math.isclose(value, due.get(name, value))
    )
    if ours.keys() & due.keys():
        found.judge("each norm keeps its epsilon", flaws)
