"""The case's gradients and updates against those of a plain reference, from the same weights and batches."""

from dataclasses import replace

from titancheck.checks import noise
from titancheck.checks.comparison.compare import compare, measure_noise
from titancheck.checks.comparison.conclude import Sides
from titancheck.checks.controlled import Controlled, each_computation, obstacle
from titancheck.checks.effects.steps import clipping
from titancheck.checks.findings import Findings, unless_described
from titancheck.checks.trial import Check, always
from titancheck.checks.verdict import Verdict

_NOTHING_TO_TAKE_OUT = (
    "the case is its own reference: it has no layout, converter or recomputation to take out"
)


def _judge(launches: Controlled) -> Verdict:
    if launches.is_own_reference:
        return Verdict("parity", "not_run", _NOTHING_TO_TAKE_OUT)
    reference = launches.reference()
    precision = noise.against(reference, launches.own, launches.precision)
    tolerances = measure_noise(launches.reference(nudge=precision.epsilon), reference, precision)
    found = compare(launches.ours(), reference, tolerances)
    sharded = launches.ranks > 1
    against = f"the {reference.layout if sharded else 'single-rank'} reference"
    notes = [f"the reference ran as {reference.layout}, so a fault that this layout shares goes unseen"]
    verdict = launches.verdict(
        found, Sides("parity", against, launches.ours, launches.reference), notes if sharded else []
    )
    if found.gradients or verdict.status != "passed":
        return unless_described(verdict, launches.trial.defects(launches.run))
    # The optimizer consumes them in the backward pass, so the sides agree in leaving clipping out.
    unclipped = Findings()
    clipping(launches.ours(), unclipped)
    if unclipped.wrong:
        return unclipped.verdict("parity", launches.trial.defects(launches.run))
    return replace(
        verdict, notes=(*verdict.notes, "no gradient outlasts the backward pass: updates were compared")
    )


CHECK = Check("parity", lambda trial: each_computation(trial, _judge), (), obstacle, always)
