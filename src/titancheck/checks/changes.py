"""What the checks against another side share: the changes that they find, and those that were meant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from titancheck.checks.trial import Trial, needs_steps
from titancheck.checks.verdict import Verdict

CHECKS = ("unchanged", "upgrade", "cost")


def obstacle(trial: Trial) -> str:
    if not trial.settings.has_other_side:
        return "it needs another side. Name one with --against"
    return needs_steps(trial) if trial.other_side else "this case already runs on that side"


@dataclass(frozen=True)
class Change:
    place: str  # "data", "initialisation", a module, "optimizer", "metrics", "cost" or "upgrade"
    text: str
    step: int | None = None


class Changes:
    def __init__(self, check: str, trial: Trial) -> None:
        self._check, self._trial = check, trial
        self.unmeant: list[Change] = []
        self.meant: list[Change] = []
        self.notes: list[str] = []

    def accepts(self, name: str) -> bool:
        """A pattern is a case, a place or parameter, or both with a colon between."""
        case = self._trial.plan.name
        for cases, colon, names in (one.rpartition(":") for one in self._trial.settings.accept):
            if colon and fnmatchcase(case, cases) and fnmatchcase(name, names):
                return True
            if not colon and (fnmatchcase(case, names) or fnmatchcase(name, names)):
                return True
        return False

    def add(self, place: str, text: str, step: int | None = None, parameters: Iterable[str] = ()) -> None:
        parameters = list(parameters)
        meant = self.accepts(place) or (parameters and all(map(self.accepts, parameters)))
        (self.meant if meant else self.unmeant).append(Change(place, text, step))

    def verdict(self, held: str, data: Mapping[str, Any] | None = None) -> Verdict:
        """`held` is what to say if nothing changed."""
        other, data = self._trial.other_side, dict(data or {})
        accepted = [f"accepted, in {one.place}: {one.text}" for one in self.meant]
        if self.unmeant:
            first = self.unmeant[0]
            lines = [f"changed from {other}, first in {first.place}: {first.text}"]
            lines += [f"also in {one.place}: {one.text}" for one in self.unmeant[1:]]
            data |= {"place": first.place}
            return Verdict(
                self._check, "failed", "\n".join(lines), first.step, (*accepted, *self.notes), data
            )
        if accepted:
            held = f"changed from {other} only as " + "\n".join(accepted)
        return Verdict(self._check, "passed", held, notes=tuple(self.notes), data=data)
