"""The loop: draw combinations, run them, and reduce each that did not pass."""

import random
from collections.abc import Callable, Sequence
from typing import Protocol

from titancheck.explore.drawing import draw
from titancheck.explore.outcomes import causes, least, reach
from titancheck.explore.space import Combination, Space
from titancheck.report.model import CaseResult

ROUND = 4  # combinations that are drawn at once; fixed, so that a seed gives one sequence on any machine


class OutOfTime(Exception):
    pass


class Trials(Protocol):
    outcomes: dict[Combination, CaseResult]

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
            while waiting := [one for one in self._least(launched=True) if one not in reduced]:
                reduced |= {waiting[0], self._reduce(waiting[0], self._launch)}
            drawn: list[Combination] = []
            while len(drawn) < ROUND and (names := self._draw(drawn)):
                drawn.append(names)
            if not drawn:
                return
            self._trials.run(drawn)

    def _least(self, launched: bool) -> list[Combination]:
        return [
            one for one in least(self._outcomes, self._base) if bool(self._outcomes[one].spans) == launched
        ]

    def _draw(self, drawn: Sequence[Combination]) -> Combination | None:
        while True:
            chance = random.Random(f"{self._seed} {len(self._outcomes)} {len(drawn)}")
            covered = [*drawn, *(names for names, result in self._outcomes.items() if not causes(result))]
            names = draw(self._space, covered, self._allowed(), chance, self._most)
            if not (names and (refusal := self._trials.refusal(names))):
                return names
            smallest = self._reduce(names, self._trials.refusal, refusal)
            self._outcomes[smallest] = self._trials.refusal(smallest) or refusal

    def _allowed(self) -> Callable[[Combination], bool]:
        failing = [reach(one, self._outcomes, self._base) for one in self._least(launched=True)]
        refused, features = self._least(launched=False), self._space.features

        def allowed(names: Combination) -> bool:
            # An option of a refused feature may be what makes it legal, and preflight is quick to ask.
            return (
                names not in self._outcomes
                and not any(one <= names for one in failing)
                and not any(
                    one <= names and not any(features[name].needs in one for name in names - one)
                    for one in refused
                )
            )

        return allowed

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
        cause = causes(result)[0]

        def shows(smaller: Combination) -> bool:
            found = attempt(smaller) if smaller != names and space.can_run(smaller) else None
            return bool(found and cause in causes(found))

        # The same cause on another model most likely has the same features.
        for known in least(self._outcomes, self._base):
            alike = space.on_model(known, names)
            if cause in causes(self._outcomes[known]) and alike < names and shows(alike):
                names = alike
        tried = None
        while tried != names:
            tried = names
            if result.status != "not_run" and shows(plain := space.on_model(names, frozenset({self._base}))):
                names = plain
            # Minor features first: they are the more often innocent.
            for name in reversed(space.ordered(names.difference(space.models))):
                if name in names and shows(smaller := space.lessened(names, name)):
                    names = smaller
        return names
