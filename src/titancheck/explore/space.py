"""The features of a stack, and which of them can be on at once."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from titancheck.errors import UsageError, did_you_mean
from titancheck.plan import twins
from titancheck.worker.protocol import DEGREES, Value

Combination = frozenset[str]  # the names of the features that are on. One that can run has one model.
MODEL = "model="


@dataclass(frozen=True)
class Feature:
    name: str
    settings: Mapping[str, Value] = field(default_factory=dict)
    axis: str = ""  # two features of one axis exclude each other
    dimension: str = ""  # of parallelism, which it gives a degree of 2
    converter: str = ""
    needs: str = ""
    models: frozenset[str] | None = None  # those that it applies to, if not all
    weight: int = 1
    code: str = ""

    def is_named_in(self, text: str) -> bool:
        """Whether a rule's condition or message speaks of what it sets."""
        words = set(re.findall(r"[\w.]*\w", text))
        return not words.isdisjoint([self.dimension, self.converter, *self.settings])


class Space:
    def __init__(self, features: Iterable[Feature], most_ranks: int) -> None:
        """The first model is the base config's."""
        self.features, self.most_ranks = {one.name: one for one in features}, most_ranks
        self.models = [name for name in self.features if name.startswith(MODEL)]

    def without(self, patterns: Iterable[str], strict: bool = True) -> "Space":
        """What needs a feature goes with it."""
        kept = dict(self.features)
        for pattern in patterns:
            matched = [
                name for name in self.features if name == pattern or fnmatch.fnmatchcase(name, pattern)
            ]
            if strict and not matched:
                raise UsageError(f"no feature matches '{pattern}'. {did_you_mean(pattern, self.features)}")
            kept = {name: one for name, one in kept.items() if name not in matched}
        if not any(name.startswith(MODEL) for name in kept):
            raise UsageError("every model is left out. Keep one.")
        return Space((one for one in kept.values() if not one.needs or one.needs in kept), self.most_ranks)

    def ordered(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=list(self.features).index)

    def layout(self, names: Iterable[str]) -> twins.Layout:
        on = {self.features[name].dimension for name in names}
        return tuple(name for name in DEGREES if name in on)

    def completed(self, names: Iterable[str]) -> Combination:
        """With what they need. Experts borrow their ranks from another dimension."""
        found = set(names)
        found |= {need for name in found if (need := self.features[name].needs)}
        layout = self.layout(found)
        lenders = ["tp"] if "etp" in layout else []
        lenders += [] if twins.is_legal((*layout, *lenders)) else ["dp_shard"]
        return frozenset(found | {name for name, one in self.features.items() if one.dimension in lenders})

    def can_run(self, names: Combination) -> bool:
        features, layout = [self.features[name] for name in names], self.layout(names)
        axes, models = [one.axis for one in features if one.axis], names.intersection(self.models)
        return (
            len(models) == 1
            and len(axes) == len(set(axes))
            and twins.is_legal(layout)
            and twins.ranks_of(layout) <= self.most_ranks
            and all(not one.needs or one.needs in names for one in features)
            and all(one.models is None or models <= one.models for one in features)
        )

    def smallest_with(self, names: Combination) -> list[Combination]:
        """One for each model on which they can run."""
        whole = self.completed(names)
        return [one for model in self.models if self.can_run(one := whole | {model})]

    def ways_to_run(self, names: Combination) -> Iterator[Combination]:
        """The smallest, and then those with a further dimension, which a model may demand."""
        smallest = self.smallest_with(names)
        yield from smallest
        for name in (name for name, one in self.features.items() if one.dimension and name not in names):
            yield from (larger for one in smallest if self.can_run(larger := one | {name}))

    def on_model(self, names: Combination, like: Combination) -> Combination:
        return names.difference(self.models) | like.intersection(self.models)

    def lessened(self, names: Combination, dropped: str) -> Combination:
        return frozenset(name for name in names if dropped not in (name, self.features[name].needs))
