"""Where a difference starts: the module whose inputs agree and whose outputs do not, then its operator."""

import itertools
import linecache
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from titancheck.checks.comparison.compare import SCALE, Comparison
from titancheck.checks.comparison.tensors import Digest, digests
from titancheck.checks.noise import OF_A_SUM
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import GIVEN, INCOMING, Operator, Tensors

LOSS = "the loss"
_PARTIAL = 0.2


@dataclass(frozen=True)
class Origin:
    module: str
    step: int
    role: Literal["output", "input's gradient", "parameters' gradients"]  # what is wrong there
    lines: tuple[str, ...]


def first_module(found: Comparison, ours: Records, other: Records) -> Origin | None:
    """None where no module was watched, or where every gradient is right or wrong alike."""
    step, tolerance = found.first_step or 1, found.tolerances.typical
    step = max(step, 2) if ours.built.layout["pp"] > 1 else step  # a pipeline's first step has no digests
    first = f"first module to depart{'' if step == found.first_step else f' at step {step}'}"
    outputs, due = digests(ours, step, "output"), digests(other, step, "output")
    order = [name for name in due if name in outputs]
    for name, after in itertools.zip_longest(order, order[1:]):
        # A partial sum that looks like a whole tensor seems far off, yet leaves no trace in what follows.
        spreads = not after or _departure(outputs[after], due[after], tolerance)
        partial = not spreads and _departure(outputs[name], due[name], _PARTIAL)
        if (how := _departure(outputs[name], due[name], tolerance)) and not partial:
            return Origin(name, step, "output", (f"{first}: {name}, whose output {how}",))

    wrong = {one.name for one in found.failures if one.kind in ("gradient", SCALE) and one.step <= step}
    right = {one.name for one in found.gradients} - wrong
    gradients, due = digests(ours, step, "gradient"), digests(other, step, "gradient")
    # A block that holds others has no gradient but theirs.
    leaves = [name for name in order if not any(one.startswith(f"{name}.") for one in order)]
    for before, name in reversed(list(zip([None, *leaves], [*leaves, LOSS], strict=True))):
        # What a module passes back is the gradient of the output of the one before it.
        seen = before in gradients and before in due
        how = _departure(gradients[before], due[before], tolerance) if before and seen else ""
        if before and _within(before, right) and not _within(before, wrong):  # a partial sum again
            how = ""
        own = _within(name, wrong)
        if not (how or (own and right)):
            continue
        text = f"the gradient that it passes back {how}" if how else "so does the one that it passes back"
        lines = [f"{first}: {name}, in the backward pass"]
        if name != LOSS:
            lines.append(f"the gradient that it gets agrees, and {text}")
        if parts := [
            f"{word}: {some(names, 6)}"
            for word, names in (("wrong", own), ("right", _within(name, right)))
            if names
        ]:
            lines.append(f"its parameters' gradients are {'; '.join(parts)}")
        return Origin(name, step, "input's gradient" if how else "parameters' gradients", tuple(lines))
    return None


def first_operator(origin: Origin, ours: Records, other: Records, tolerance: float) -> Operator | None:
    """Of those that lead to the wrong result, the first whose own result is nowhere on the other side.

    The two sides may take different steps, so results are matched by their sums, and not by their order.
    """
    operators, theirs = _merged(ours, origin.step), _merged(other, origin.step).values()
    slack = max(3 * tolerance, OF_A_SUM)
    backward = origin.role != "output"
    lone = {
        key: one
        for key, one in operators.items()
        if bool(one.node) == backward and not any(_match(one.sums, each.sums, slack) for each in theirs)
    }
    feeding = {key for one in operators.values() for key in one.inputs}
    ends = [key for key, one in lone.items() if one.role == origin.role]
    if origin.role == "parameters' gradients":
        ends = [key for key, one in lone.items() if key not in feeding and not one.role]
    leading: set[str] = set()
    while ends:
        leading.add(key := ends.pop())
        ends += [one for one in lone[key].inputs if one in lone and one not in leading]
    suspects = [one for key, one in lone.items() if key in leading and one.sums[2]]
    # Each side may first work on constants or saved activations, in a way of its own.
    fed = _fed_by(
        INCOMING if backward else GIVEN, (one for one in operators.values() if bool(one.node) == backward)
    )
    first = next((one for one in suspects if one.key in fed), next(iter(suspects), None))
    return first and _shuffling_for(first, operators, theirs)


def _shuffling_for(first: Operator, ours: dict[str, Operator], theirs: Iterable[Operator]) -> Operator:
    """Sums do not show a wrong order. So a step that only this side takes to reorder an input is to blame."""
    usual = {_source(one) for one in theirs}
    feeding = (ours[key] for key in first.inputs if key in ours and _source(first) in usual)
    own = (one for one in feeding if _source(one) not in usual and one.node == first.node)
    return next(
        (
            one
            for one in own
            if any(_match(one.sums, ours[key].sums, OF_A_SUM) for key in one.inputs if key in ours)
        ),
        first,
    )


def _source(operator: Operator) -> str:
    return linecache.getline(operator.file, operator.line).strip()


def describe(operator: Operator) -> str:
    name = operator.name
    if operator.node:
        written = operator.function.endswith("backward")
        name += (
            f" in {operator.function}" if written else f" in {operator.node}, the backward pass of the line"
        )
    file = operator.file.removeprefix(f"{Path.cwd()}/")
    return f"first operator to differ: {name} at {file}:{operator.line}\n  {_source(operator)}".rstrip()


def _departure(found: Digest, wanted: Digest, tolerance: float) -> str:
    if (error := found.distance(wanted)) <= tolerance:
        return ""
    size = found.size / wanted.size
    return (
        f"has {size:.5g} × the other side's size" if abs(size - 1) > error / 2 else f"differs by {error:.0e}"
    )


def _within(module: str, names: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix(f"{module}.") for name in names if name.startswith(f"{module}."))


def _merged(records: Records, step: int) -> dict[str, Operator]:
    merged: dict[str, Operator] = {}
    for one in (one for rank in records.ranks for one in rank.by_step(Tensors)[step].operators):
        if earlier := merged.get(one.key):
            sums = tuple(first + second for first, second in zip(earlier.sums, one.sums, strict=True))
            one = replace(
                earlier, sums=sums, inputs=(*earlier.inputs, *one.inputs), role=earlier.role or one.role
            )
        merged[one.key] = one
    return merged


def _match(found: tuple[float, ...], wanted: tuple[float, ...], slack: float) -> bool:
    (total, sizes, squares), (due_total, due_sizes, due_squares) = found, wanted
    if not (squares and due_squares):
        return False
    by_chance = slack * due_squares**0.5
    # Partial sums add up to the same total. Copies and padding leave the ratios as they are.
    adds_up = abs(total - due_total) <= by_chance < abs(due_total) / 30
    copies = squares / due_squares
    return adds_up or (
        math.isclose(sizes, copies * due_sizes, rel_tol=slack)
        and abs(total - copies * due_total) <= copies * by_chance
    )


def _fed_by(start: str, operators: Iterable[Operator]) -> set[str]:
    fed = {start}
    for one in operators:
        if fed.intersection(one.inputs):
            fed.add(one.key)
    return fed
