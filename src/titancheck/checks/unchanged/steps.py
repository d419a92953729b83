"""The two sides' steps from the same weights and batches: module outputs, gradients and updates."""

import re
from dataclasses import replace
from typing import Any

from titancheck.checks import noise
from titancheck.checks.changes import Changes
from titancheck.checks.comparison.compare import LOGITS, OF_A_STEP, SCALE, Comparison, compare, measure_noise
from titancheck.checks.comparison.conclude import Sides, tensor_folders, too_noisy, with_first_operator
from titancheck.checks.comparison.explain import explain
from titancheck.checks.comparison.origin import first_module
from titancheck.checks.controlled import Controlled
from titancheck.checks.trial import note_on_settings
from titancheck.launch.records import Records


def judge(launches: Controlled, found: Changes) -> tuple[str, dict[str, Any]]:
    """Adds what changed to `found`. Returns a summary for when nothing did, and the report's data."""

    def theirs(**changed: Any) -> Records:
        probe = launches.mapped(
            replace(launches.probe, follow=str(theirs().folder) if changed else "", **changed)
        )
        return launches.own_layout(launches.label("steps", changed), probe, elsewhere=True)

    def ours(**changed: Any) -> Records:
        probe = launches.mapped(replace(launches.probe, follow=str(theirs().folder), **changed))
        return launches.own_layout(launches.label("steps", changed), probe)

    sides = Sides("unchanged", "the other side", ours, theirs)
    precision = noise.against(theirs(), launches.own, launches.precision)
    tolerances = measure_noise(theirs(nudge=precision.epsilon), theirs(), precision, (LOGITS, *OF_A_STEP))
    whole = rest = compare(ours(), theirs(), tolerances)
    found.notes += note_on_settings("unchanged", ours(), launches.own)
    out: dict[str, str] = {}
    if meant := _of_accepted_parameters(whole, found):
        found.add(*_change(meant, sides, {}), parameters=[one.name for one in meant.failures])
        # A changed gradient moves the norm, and so every update. Without it, all the others must agree.
        names = {one.name for one in meant.failures}
        out = {"without": "|".join(f"^{re.escape(name)}$" for name in sorted(names))}
        rest = compare(ours(**out), theirs(**out), tolerances)
        rest = replace(rest, differences=[one for one in rest.differences if one.name not in names])
    if rest.first_step:
        found.add(*_change(rest, sides, out))
    elif rest.too_noisy:
        found.add("optimizer", too_noisy(rest))
    return rest.summary(sides.against), {"errors": whole.errors, **tensor_folders([ours(), theirs()])}


def _of_accepted_parameters(whole: Comparison, found: Changes) -> Comparison | None:
    """None if the case is accepted as a whole, or none of its changes is."""
    if found.accepts("") or not (
        kept := [one for one in whole.failures if one.name and found.accepts(one.name)]
    ):
        return None
    names = {one.name for one in kept}
    return replace(whole, differences=[one for one in whole.differences if one.name in names])


def _change(comparison: Comparison, sides: Sides, out: dict[str, str]) -> tuple[str, str, int | None]:
    pair, kinds = (sides.ours(**out), sides.other(**out)), {one.kind for one in comparison.failures}
    if not kinds & {LOGITS, "gradient", SCALE}:
        place = "metrics" if kinds <= {"loss", "gradient norm"} else "optimizer"
        return place, explain(comparison, *pair, sides.against), comparison.first_step
    origin = first_module(comparison, *pair)
    story = with_first_operator(explain(comparison, *pair, sides.against), comparison, sides, out)
    return origin.module if origin else "the gradients", story, comparison.first_step
