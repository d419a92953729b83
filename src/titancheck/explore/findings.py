"""What a search leaves: the faults at their smallest, and the grid of feature against feature."""

from dataclasses import replace

from titancheck.cases.definition import OverrideDefinitions
from titancheck.explore.drawing import parts
from titancheck.explore.features import JOINT, Base
from titancheck.explore.outcomes import Outcomes, causes, least, reach
from titancheck.explore.space import Combination, Space
from titancheck.report import explain
from titancheck.report.clean import shorten


def faults(outcomes: Outcomes, space: Space) -> list[Combination]:
    """Those with one cause follow each other."""
    found = [one for one in least(outcomes, space.models[0]) if outcomes[one].status == "failed"]
    order = [causes(outcomes[one])[0] for one in found]
    return sorted(found, key=lambda one: order.index(causes(outcomes[one])[0]))


def cases_of(outcomes: Outcomes, space: Space, base: Base) -> list[OverrideDefinitions]:
    cases = []
    for names in faults(outcomes, space):
        blamed = JOINT.join(space.ordered(reach(names, outcomes, space.models[0]))) or "the base config"
        about = f"{blamed}: {shorten(explain.cause(outcomes[names]), 200)}"
        cases.append(replace(base.case(space, names), test_descr=about))
    return cases


def grid(outcomes: Outcomes, space: Space) -> dict[str, dict[str, str]]:
    """A status for each pair that can be on at once, in the row of the later. A feature meets itself too."""
    cells: dict[Combination, str] = {}

    def mark(names: Combination, status: str) -> None:
        cells.update(dict.fromkeys((*parts(names, 1), *parts(names, 2)), status))

    def mark_around(blamed: Combination, status: str) -> None:
        for part in (*parts(space.features, 1), *parts(space.features, 2)):
            if (ways := space.smallest_with(part)) and all(blamed <= one for one in ways):
                cells[part] = status

    # Later marks win. A pair that passed anywhere is innocent, unless it is all that a fault needs.
    smallest, base = least(outcomes, space.models[0]), space.models[0]
    stopped = {"not_run": "unsupported", "known_defect": "known_defect", "failed": "failed"}
    for names in smallest:
        mark(names, stopped[outcomes[names].status])
        mark_around(reach(names, outcomes, base), stopped[outcomes[names].status])
    for status in ("known_defect", "flaky", "passed"):
        for names, result in outcomes.items():
            if result.status == status and not causes(result):
                mark(names, "passed" if status == "flaky" else status)
    for names in faults(outcomes, space):
        blamed = reach(names, outcomes, base)
        cells.update(dict.fromkeys([blamed] if len(blamed) < 3 else parts(blamed, 2), "failed"))
    names_ = list(space.features)
    return {
        row: {
            column: cells.get(part, "not_tried")
            for column in names_[: at + 1]
            if space.smallest_with(part := frozenset({row, column}))
        }
        for at, row in enumerate(names_)
    }
