"""The loop: draw combinations, run them, and reduce each that did not pass."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from titancheck.checks.defects import Defect
from titancheck.explore.drawing import draw
from titancheck.explore.outcomes import causes, least, lifting, obstacles, suspects
from titancheck.explore.space import Combination, Space
from titancheck.report.model import CaseResult

ROUND = 4  # combinations that are drawn at once; fixed, so that a seed gives one sequence on any machine


class OutOfTime(Exception):
    pass


class Trials(Protocol):
    outcomes: dict[Combination, CaseResult]
    defects: Mapping[str, Defect]

    def refusal(self, names: Combination) -> CaseResult | None:
        """Preflight's, which costs no launch."""

    def run(self, combinations: Sequence[Combination]) -> None:
        """Adds to the outcomes those that they lack, or raises OutOfTime."""


class Search:
    """All its state is in the outcomes, so a later run goes on from them."""

    def __init__(self, space: Space, trials: Trials, seed: int, most_features: int) -> None:
        self._space, self._trials, self._seed, self._most = space, trials, seed, most_features
        self._base = space.models[0]
        self._outcomes = trials.outcomes

    def run(self) -> None:
        """Returns once every triple is covered."""
        self._trials.run([frozenset({self._base})])
        while True:
            reduced: set[Combination] = set()
            while failing := self._unreduced(reduced):
                reduced |= {failing, self._reduce(failing, self._launch)}
            drawn: list[Combination] = []
            while len(drawn) < ROUND and (names := self._draw(drawn)):
                drawn.append(names)
            if not drawn:
                return
            self._trials.run(drawn)

    def _unreduced(self, reduced: set[Combination]) -> Combination | None:
        launched = (one for one in least(self._outcomes, self._base) if self._outcomes[one].spans)
        return next((one for one in launched if one not in reduced), None)

    def _draw(self, drawn: Sequence[Combination]) -> Combination | None:
        space, outcomes = self._space, self._outcomes
        while True:
            chance = random.Random(f"{self._seed} {len(outcomes)} {len(drawn)}")
            obstacle = obstacles(outcomes, space)
            covered = [*drawn, *(names for names, result in outcomes.items() if not causes(result))]

            def allowed(names: Combination, obstacle: Callable[[Combination], object] = obstacle) -> bool:
                return not (obstacle(names) or (names in outcomes and causes(outcomes[names])))

            names = draw(space, covered, allowed, chance, self._most)
            if not (names and (refusal := self._trials.refusal(names))):
                return names
            smallest = self._reduce(names, self._trials.refusal, refusal)
            # With the features that might have lifted the refusal, and did not.
            tried = space.completed(smallest | (names & lifting(smallest, refusal, space)))
            for one in (smallest, tried, names):
                if one not in outcomes and space.can_run(one) and (again := self._trials.refusal(one)):
                    outcomes[one] = again
                    break

    def _launch(self, names: Combination) -> CaseResult | None:
        if names not in self._outcomes and self._trials.refusal(names):
            return None
        self._trials.run([names])
        return self._outcomes[names]

    def _reduce(
        self,
        names: Combination,
        attempt: Callable[[Combination], CaseResult | None],
        result: CaseResult | None = None,
    ) -> Combination:
        """To a combination from which no feature can go."""
        space, result = self._space, result or self._outcomes[names]
        cause, is_fault = causes(result)[0], result.status == "failed"

        def shows(smaller: Combination) -> bool:
            found = attempt(smaller) if smaller != names and space.can_run(smaller) else None
            return bool(found and cause in causes(found))

        # Good guesses save most launches: what a known defect reads, what had this cause on another model,
        # and the layout alone.
        guesses = [
            *suspects(names, result, space, self._trials.defects),
            *(one for one in least(self._outcomes, self._base) if cause in causes(self._outcomes[one])),
            frozenset(name for name in names if space.features[name].dimension),
        ]
        whole = (space.completed(space.on_model(guess, names)) for guess in guesses)
        names = next((one for one in whole if one < names and shows(one)), names)
        tried = None
        while tried != names:
            tried = names
            if is_fault and shows(plain := space.on_model(names, frozenset({self._base}))):
                names = plain
            # Minor features first: they are the more often innocent.
            for name in reversed(space.ordered(names.difference(space.models))):
                if name in names and shows(smaller := space.lessened(names, name)):
                    names = smaller
        return names
