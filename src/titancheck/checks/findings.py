"""For checks that test several things apart. A finding is a sentence, which a known defect may describe."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from titancheck.checks.defects import Defect, with_signature
from titancheck.checks.trial import Trial, trained, worst
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records

Flaws = Iterator[tuple[str, int | None]]  # each with its step


@dataclass
class Findings:
    wrong: dict[str, int | None] = field(default_factory=dict)  # each with its first step
    right: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fail(self, flaw: str, step: int | None = None) -> None:
        self.wrong[flaw] = step

    def expect(self, condition: bool, holds: str, flaw: str) -> None:
        self.judge(holds, iter([] if condition else [(flaw, None)]))

    def judge(self, holds: str, flaws: Flaws) -> bool:
        """Keeps the first flaw, or else what was seen to hold."""
        for flaw, step in flaws:
            self.fail(flaw, step)
            return False
        self.right.append(holds)
        return True

    def verdict(self, name: str, defects: Sequence[Defect], opening: str = "") -> Verdict:
        known = {flaw: defect for flaw in self.wrong if (defect := described(flaw, defects))}
        if new := [flaw for flaw in self.wrong if flaw not in known]:
            notes = (*self.notes, *(f"a known defect shows too, {defect}" for defect in known.values()))
            return Verdict(name, "failed", "\n".join(new), self.wrong[new[0]], notes)
        if known:
            which = "; ".join(dict.fromkeys(map(str, known.values())))
            detail = "\n".join([*known, f"known defect {which}"])
            return Verdict(name, "known_defect", detail, self.wrong[next(iter(known))], tuple(self.notes))
        if not self.right:
            return Verdict(name, "not_run", "; ".join(self.notes))
        return Verdict(
            name, "passed", opening + "; ".join(dict.fromkeys(self.right)), notes=tuple(self.notes)
        )


def described(flaw: str, defects: Iterable[Defect]) -> Defect | None:
    listed = with_signature(defects, "finding")
    return next((defect for defect in listed if re.search(defect.signature["finding"], flaw)), None)


def unless_described(verdict: Verdict, defects: Iterable[Defect]) -> Verdict:
    """For a check that stops at its first finding."""
    if verdict.status == "failed" and (defect := described(verdict.detail, defects)):
        return replace(verdict, status="known_defect", detail=f"{verdict.detail}\nknown defect {defect}")
    return verdict


def each_run(trial: Trial, name: str, find: Callable[[Records], Findings], opening: str = "") -> Verdict:
    return worst([find(trial.runs[run]).verdict(name, trial.defects(run), opening) for run in trained(trial)])
