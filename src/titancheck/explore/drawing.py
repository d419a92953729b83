"""Chooses the next combinations: those that cover the most pairs, and then triples, which no run has had."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator

from titancheck.explore.space import Combination, Space


def parts(names: Iterable[str], size: int) -> Iterator[Combination]:
    return map(frozenset, itertools.combinations(sorted(names), size))


def draw(
    space: Space,
    covered: Iterable[Combination],
    allowed: Callable[[Combination], bool],
    chance: random.Random,
    most_features: int,
) -> Combination | None:
    """None once nothing is left. `allowed` keeps out what would fail for a reason that is known."""
    covered = list(covered)
    for size in (1, 2, 3) if len(space.features) < 3 else (2, 3):
        seen = {part for one in covered for part in parts(one, size)}

        def worth(names: Combination, size: int = size, seen: set[Combination] = seen) -> int:
            new = (part for part in parts(names, size) if part not in seen)
            return sum(math.prod(space.features[name].weight for name in part) for part in new)

        wanted = [part for part in parts(space.features, size) if part not in seen]
        chance.shuffle(wanted)
        for part in sorted(wanted, key=lambda one: -worth(one)):
            if starts := list(filter(allowed, space.ways_to_run(part))):
                chance.shuffle(starts)
                start = max(starts, key=lambda one: (-len(one), worth(one)))
                return _filled(space, start, worth, allowed, chance, most_features)
    return None


def _filled(
    space: Space,
    names: Combination,
    worth: Callable[[Combination], int],
    allowed: Callable[[Combination], bool],
    chance: random.Random,
    most_features: int,
) -> Combination:
    while True:
        others = [name for name in space.features if name not in names]
        chance.shuffle(others)
        larger = (space.completed(names | {name}) for name in others)
        fitting = [one for one in larger if len(one) <= most_features and space.can_run(one) and allowed(one)]
        gains = {one: (worth(one) - worth(names)) / len(one - names) for one in fitting}
        if not any(gains.values()):
            return names
        names = max(gains, key=gains.__getitem__)
