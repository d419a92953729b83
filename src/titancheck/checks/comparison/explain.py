"""Words for a failed comparison: what differs first, where it starts, and the pattern."""

import statistics
from collections.abc import Collection

from titancheck.cases.matrix import DEGREES
from titancheck.checks.comparison.compare import LOGITS, SCALARS, SCALE, Comparison, Difference
from titancheck.checks.comparison.origin import first_module
from titancheck.checks.comparison.tensors import BIAS_UPDATE, KINDS, tokens_by_step
from titancheck.checks.noise import OF_A_SUM
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Tensors

_HINTS = {
    "clipped gradient": "the gradients agree before clipping: look at the gradient norm and the clipping",
    "update": "the gradients agree: look at the optimizer and the learning rate",
    BIAS_UPDATE: "gradients and updates agree: look at how each expert's tokens are counted, and summed",
    "loss": "gradients and updates agree: look at how the loss is reduced for the log",
    "gradient norm": "gradients and updates agree: look at how the norm is reduced",
}


def explain(found: Comparison, ours: Records, reference: Records, against: str) -> str:
    step, tolerances = found.first_step, found.tolerances
    assert step
    failures = [one for one in found.failures if one.step == step]
    order = (LOGITS, KINDS[0], SCALE, *KINDS[1:], *SCALARS.values())
    kind = next(kind for kind in order if any(one.kind == kind for one in failures))
    wrong = {one.name: one for one in sorted(failures, key=lambda one: one.error) if one.kind == kind}
    if unmatched := [one for one in failures if one.mismatch]:
        return _mismatch(unmatched)
    total = len({one.name for one in found.differences if one.kind == kind})
    if kind == SCALE:
        furthest = max(wrong.values(), key=lambda one: one.error)
        return (
            f"{len(wrong)} of {total} gradients have another scale than in {against}: {furthest.name} is "
            f"{furthest.ratio:.3f} × as large (tolerance {tolerances.of(furthest):.1%})\n"
            f"parameters: {some(_last_first(wrong, found), 5)}"
        )
    if kind in KINDS:
        subject = f"all {total} {kind}s" if len(wrong) == total else f"{len(wrong)} of {total} {kind}s"
    else:
        subject = "the logits" if kind == LOGITS else f"the reported {kind}"
    ratio = statistics.median(one.ratio for one in wrong.values())
    is_a_multiple = ratio and all(
        max(one.residual, abs(one.ratio / ratio - 1)) <= tolerances.of(one) for one in wrong.values()
    )
    if is_a_multiple:
        direction = (
            f" (direction agrees to {max(one.residual for one in wrong.values()):.0e})"
            if kind in KINDS
            else ""
        )
        lines = [f"{subject} {'are' if kind in KINDS else 'is'} {_number(ratio)} × {against}{direction}"]
        lines += _meaning(ratio, kind, ours, tokens_by_step(reference)[step], tolerances.typical)
    else:
        largest = max(wrong.values(), key=lambda one: one.error)
        lines = [
            f"{subject} {'differ' if kind in (*KINDS, LOGITS) else 'differs'} from {against}, "
            f"by up to {largest.error:.1e}"
            f"{' in ' + largest.name if largest.name else ''} (tolerance {tolerances.of(largest):.0e})"
        ]
    origin = None if kind in _HINTS and found.gradients else first_module(found, ours, reference)
    lines += origin.lines if origin else []
    if kind in KINDS and len(wrong) < total:
        lines.append(f"parameters: {some(_last_first(wrong, found), 5)}")
    if kind in _HINTS and found.gradients:
        lines.append(_HINTS[kind])
    elif not origin and ours.ranks[0].the(Tensors).modules:
        lines.append(
            "the modules' outputs and their gradients agree: "
            "look at how the parameters' gradients are formed and reduced"
        )
    return "\n".join(lines)


def _last_first(names: Collection[str], found: Comparison) -> list[str]:
    """In the order of the backward pass, in which a wrong gradient spreads."""
    return [name for name in dict.fromkeys(one.name for one in reversed(found.differences)) if name in names]


def _mismatch(unmatched: list[Difference]) -> str:
    first = unmatched[0]
    names = list(
        dict.fromkeys(
            one.name for one in unmatched if (one.kind, one.mismatch) == (first.kind, first.mismatch)
        )
    )
    if not first.name:
        return f"the {first.kind} is {first.mismatch}"
    text = f"{len(names)} {first.kind}s are {first.mismatch}: {some(names, 5)}"
    if any(one.kind == "update" for one in unmatched):  # the parameter itself, and not only its gradient
        text += "\nif a converter renames or fuses them on purpose, say so in the case's parameter_map"
    return text


def _number(ratio: float) -> str:
    return (
        f"{ratio:.0f}" if abs(ratio) >= 100 else f"{ratio:#.3g}" if abs(ratio - 1) > 0.02 else f"{ratio:.5f}"
    )


def as_multiple(ratio: float, ours: Records, slack: float = 0) -> str:
    """The end of a sentence about a number that is `ratio` times what it should be."""
    named = " or ".join(_sizes_named(ratio, ours, {}, slack))
    return f", a ratio of {_number(ratio)}" + (f" = {named}" if named else "")


def _meaning(ratio: float, kind: str, ours: Records, tokens: int, tolerance: float) -> list[str]:
    if not (named := " or ".join(_sizes_named(ratio, ours, {"the step's token count": tokens}, tolerance))):
        return []
    reading = "summed where a mean was due" if ratio > 1 else "averaged twice"
    return [f"{_number(ratio)} = {named}: {kind + 's look' if kind in KINDS else 'it looks'} {reading}"]


def _sizes_named(ratio: float, ours: Records, more: dict[str, int], tolerance: float) -> list[str]:
    """Every size that is this ratio, or its inverse. A product of degrees counts only if no other does."""
    sizes = {name: ours.built.layout[key] for key, name in DEGREES.items()}
    sizes |= {"the number of accumulation steps": ours.built.accumulation, **more}
    if ours.built.layout["pp"] > 1:
        sizes["the number of microbatches"] = ours.run.local_batch // ours.run.microbatch
    products = {"the number of data-parallel ranks": ours.data_ranks, "the number of ranks": len(ours.ranks)}

    def fitting(candidates: dict[str, int]) -> list[str]:
        return [
            form
            for name, size in candidates.items()
            for value, form in ((size, name), (1 / size, f"1 / {name}"))
            if size > 1 and abs(ratio / value - 1) <= tolerance + OF_A_SUM
        ]

    return fitting(sizes) or fitting(products)[:1]
