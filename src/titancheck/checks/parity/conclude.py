"""From a comparison to a verdict. A known defect excuses what its signature describes, and nothing else."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from titancheck.checks.defects import Defect, gone
from titancheck.checks.parity.compare import Comparison, compare
from titancheck.checks.parity.explain import explain
from titancheck.checks.parity.tensors import BIAS_UPDATE, tokens_by_step
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records


class Acting(NamedTuple):
    """Further launches, with which a known defect is told from any other fault."""

    scaled_reference: Callable[[list[float]], Records]  # each step's gradients multiplied by a factor
    both_without: Callable[[str], tuple[Records, Records]]  # the gradients that match zeroed, on both sides


def conclude(
    whole: Comparison,
    ours: Records,
    reference: Records,
    defects: Sequence[Defect],
    acting: Acting,
    must_show: bool,
) -> Verdict:
    scaling, local, erratic = (
        [defect for defect in defects if signature in defect.signature]
        for signature in ("gradient_factor", "wrong_gradients", "wrong_bias_update_at_step")
    )

    def excusing(comparison: Comparison) -> Comparison:
        for defect in erratic:
            comparison = comparison.without(BIAS_UPDATE, defect.signature["wrong_bias_update_at_step"])
        return comparison

    found = excusing(whole)
    # These depend on uninitialised memory, so a run in which they do not show says nothing about them.
    shown = erratic if len(found.failures) < len(whole.failures) else []
    notes = [f"a known defect shows too, {defect}" for defect in shown if found.first_step]

    def verdict(status: str, detail: str, about: Comparison = found) -> Verdict:
        if status == "failed":
            detail += _suspects(defects, about)
        return Verdict("parity", status, detail, about.first_step, tuple(notes))

    if not found.first_step:
        if must_show and (listed_by_version := [defect for defect in scaling + local if not defect.code]):
            return verdict("failed", gone(listed_by_version[0]))
        notes += [f"the known defect {defect.id} does not show here" for defect in scaling + local]
        if shown:
            story = explain(whole, ours, reference)
            return verdict("known_defect", f"{story}\nknown defect {shown[0]}", whole)
        return verdict("passed", found.summary())
    story = explain(found, ours, reference)
    if local and not scaling and found.confined_to(local[0].signature["wrong_gradients"]):
        # The wrong gradients change the norm, and so every update. Without them, all must agree.
        pair = acting.both_without(local[0].signature["wrong_gradients"])
        if (rest := excusing(compare(*pair, whole.tolerances))).first_step:
            return verdict("failed", f"{explain(rest, *pair)}\nthat is after allowing for {local[0]}", rest)
        return verdict("known_defect", f"{story}\nknown defect {local[0]}")
    if not scaling:
        return verdict("failed", story)
    # The case must match, in full, a reference that acts the defect out.
    acted = acting.scaled_reference(
        [_factor(scaling, ours, size) for size in tokens_by_step(reference).values()]
    )
    rest = excusing(compare(ours, acted, whole.tolerances))
    listed = "; ".join(map(str, scaling))
    if rest.first_step:
        return verdict("failed", f"{explain(rest, ours, acted)}\nthat is after allowing for {listed}", rest)
    return verdict("known_defect", f"{story}\nknown defect {listed}")


def _suspects(defects: Sequence[Defect], found: Comparison) -> str:
    """Defects whose errors spread. They excuse nothing, since a new fault could hide behind them."""
    wrong = [one.name for one in found.failures if one.kind == "gradient"]
    return "".join(
        f"\nit may be the known defect {defect}"
        for defect in defects
        if "spreads_from" in defect.signature
        and any(re.search(defect.signature["spreads_from"], name) for name in wrong)
    )


def _factor(scaling: list[Defect], ours: Records, tokens: int) -> float:
    sizes = {**ours.built.layout, "tokens": tokens, "accumulation": ours.built.accumulation}
    product = 1.0
    for defect in scaling:
        above, _, below = str(defect.signature["gradient_factor"]).partition("/")
        product *= float(sizes.get(above, above)) / float(sizes.get(below, below or 1))
    return product
