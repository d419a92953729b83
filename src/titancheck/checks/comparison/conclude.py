"""From a comparison to a verdict. A known defect excuses what its signature describes, and nothing else."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from titancheck.checks.comparison.compare import LOGITS, SCALE, Comparison, compare
from titancheck.checks.comparison.explain import explain
from titancheck.checks.comparison.origin import LOSS, describe, first_module, first_operator
from titancheck.checks.comparison.tensors import BIAS_UPDATE, tokens_by_step
from titancheck.checks.defects import Defect, no_longer_shows, with_signature
from titancheck.checks.noise import FLOAT32, SMALLEST_SCALE_SEEN
from titancheck.checks.trial import LaunchFailed
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import some

# A signature's pattern, and the field of the probe with which both sides do without what it matches.
_TAKEN_OUT = {"wrong_gradients": "without", "wrong_backward": "detached", "wrong_forward": "zeroed"}


@dataclass(frozen=True)
class Sides:
    """Each gives its records, with these fields of the probe changed."""

    check: str
    against: str  # the other side, in words
    ours: Callable[..., Records]
    other: Callable[..., Records]


def conclude(whole: Comparison, sides: Sides, defects: Sequence[Defect], must_show: bool) -> Verdict:
    ours, other = sides.ours(), sides.other()
    scaling = with_signature(defects, "gradient_factor")
    local = with_signature(defects, *_TAKEN_OUT, "avoided_with")
    erratic = with_signature(defects, "wrong_bias_update_at_step")

    def excusing(comparison: Comparison) -> Comparison:
        for defect in erratic:
            comparison = comparison.without(BIAS_UPDATE, defect.signature["wrong_bias_update_at_step"])
        return comparison

    found = excusing(whole)
    # These depend on uninitialised memory, so a run in which they do not show says nothing about them.
    shown = erratic if len(found.failures) < len(whole.failures) else []
    notes = [f"a known defect shows too, {defect}" for defect in shown if found.first_step]

    def verdict(
        status: str, detail: str, about: Comparison = found, pair: Sequence[Records] = (ours, other)
    ) -> Verdict:
        if status == "failed":
            detail += _suspects(defects, about)
        return Verdict(sides.check, status, detail, about.first_step, tuple(notes), tensor_folders(pair))

    if not found.first_step:
        if must_show and (listed_by_version := [defect for defect in scaling + local if not defect.code]):
            return verdict("failed", no_longer_shows(listed_by_version[0]))
        notes += [f"the known defect {defect.id} does not show here" for defect in scaling + local]
        if found.too_noisy:
            return verdict("failed", too_noisy(found))
        if shown:
            story = explain(whole, ours, other, sides.against)
            return verdict("known_defect", f"{story}\nknown defect {shown[0]}", whole)
        return verdict("passed", found.summary(sides.against))
    story = explain(found, ours, other, sides.against)
    if not (scaling or _could_be(local, found)):
        return verdict("failed", with_first_operator(story, found, sides, {}))
    # With the defects taken out of both sides, or acted out on the other, all must agree.
    out = _taking_out(local)
    factors = tuple(_factor(scaling, ours, size) for size in tokens_by_step(other).values())
    pair = sides.ours(**out), sides.other(**out, **({"factors": factors} if scaling else {}))
    rest, listed = excusing(compare(*pair, whole.tolerances)), "; ".join(map(str, scaling + local))
    if rest.first_step or rest.too_noisy:
        story = explain(rest, *pair, sides.against) if rest.first_step else too_noisy(rest)
        story = story if scaling else with_first_operator(story, rest, sides, out)
        return verdict("failed", f"{story}\nthat is after allowing for {listed}", rest, pair)
    return verdict("known_defect", f"{story}\nknown defect {listed}")


def tensor_folders(pair: Sequence[Records]) -> dict[str, Any]:
    """For a verdict's data: where the tensors lie that were compared."""
    return {"sides": [records.folder.name for records in pair]}


def with_first_operator(story: str, found: Comparison, sides: Sides, changed: dict[str, Any]) -> str:
    """With the operator at which the module to blame departs. That takes a launch on each side."""
    in_the_model = any(one.kind in (LOGITS, "gradient", SCALE) for one in found.failures)
    origin = first_module(found, sides.ours(**changed), sides.other(**changed)) if in_the_model else None
    # In 16 bits, nearly any two results match to within the tolerance.
    if not origin or origin.module == LOSS or found.tolerances.typical > FLOAT32.ceiling:
        return story
    try:
        pair = sides.ours(**changed, traced=origin.module), sides.other(**changed, traced=origin.module)
    except LaunchFailed:
        return f"{story}\nits operators could not be traced: see the log"
    operator = first_operator(origin, *pair, found.tolerances.typical)
    return f"{story}\n{describe(operator)}" if operator else story


def _could_be(local: Sequence[Defect], found: Comparison) -> bool:
    keys = {key for defect in local for key in defect.signature}
    if keys & {"wrong_forward", "avoided_with"}:
        return True
    if "wrong_backward" in keys:
        return not any(one.kind in ("loss", LOGITS) for one in found.failures)
    return bool(local) and found.confined_to(_taking_out(local)["without"])


def _taking_out(local: Sequence[Defect]) -> dict[str, Any]:
    patterns = {
        field: [str(defect.signature.get(key)) for defect in local if key in defect.signature]
        for key, field in _TAKEN_OUT.items()
    }
    out: dict[str, Any] = {field: "|".join(f"(?:{one})" for one in each) for field, each in patterns.items()}
    out["settings"] = {
        key: one for defect in local for key, one in defect.signature.get("avoided_with", {}).items()
    }
    return {field: value for field, value in out.items() if value}


def too_noisy(found: Comparison) -> str:
    return (
        f"too noisy to judge: a gradient {SMALLEST_SCALE_SEEN:.0%} too large or too small could go unseen "
        f"in {some(found.too_noisy)}\ncompute in float32, or give each step more tokens"
    )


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
