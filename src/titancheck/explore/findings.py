"""What a search leaves: the faults at their smallest, and the grid of feature against feature."""

from collections.abc import Mapping
from dataclasses import replace

from titancheck.cases.definition import OverrideDefinitions
from titancheck.checks.defects import Defect
from titancheck.explore.drawing import parts
from titancheck.explore.features import JOINT, Base
from titancheck.explore.outcomes import Outcomes, causes, least, obstacles, reach, suspects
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


def grid(outcomes: Outcomes, space: Space, defects: Mapping[str, Defect]) -> dict[str, dict[str, str]]:
    """A status for each pair that can be on at once, in the row of the later. A feature meets itself too."""
    cells: dict[Combination, str] = {}
    obstacle, names = obstacles(outcomes, space), list(space.features)
    for one, result in outcomes.items():
        blamed = suspects(one, result, space, defects)
        for part in (*parts(one, 1), *parts(one, 2)) if not causes(result) else ():
            is_known = any(features <= space.completed(part) for features in blamed)
            cells[part] = "known_defect" if is_known and cells.get(part) != "passed" else "passed"
    for one in faults(outcomes, space):
        features = reach(one, outcomes, space.models[0])
        cells.update(dict.fromkeys([features] if len(features) < 3 else parts(features, 2), "failed"))

    def status(part: Combination) -> str:
        if part in cells:
            return cells[part]
        if obstacle(frozenset(space.models[:1])):  # the base config fails, which says nothing of a pair
            return "not_tried"
        stopped = list(map(obstacle, space.ways_to_run(part)))
        return (
            stopped[0].status.replace("not_run", "unsupported")
            if stopped[0] and all(stopped)
            else "not_tried"
        )

    return {
        row: {
            column: status(part)
            for column in names[: at + 1]
            if space.smallest_with(part := frozenset({row, column}))
        }
        for at, row in enumerate(names)
    }
