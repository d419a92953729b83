"""For checks that test several things apart. A finding is a sentence, which a known defect may describe."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from titancheck.checks.defects import Defect
from titancheck.checks.trial import Trial, trained, worst
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records


@dataclass
class Findings:
    wrong: dict[str, int | None] = field(default_factory=dict)  # each with its first step
    right: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def judge(self, holds: str, flaws: Iterable[tuple[str, int | None]]) -> bool:
        """Keeps the first flaw, or else what was seen to hold."""
        for flaw, step in flaws:
            self.wrong[flaw] = step
            return False
        self.right.append(holds)
        return True

    def verdict(self, name: str, defects: Iterable[Defect], opening: str = "") -> Verdict:
        listed = [defect for defect in defects if "finding" in defect.signature]
        known = {
            flaw: defect
            for flaw in self.wrong
            for defect in listed
            if re.search(defect.signature["finding"], flaw)
        }
        if new := [flaw for flaw in self.wrong if flaw not in known]:
            notes = (*self.notes, *(f"a known defect shows too, {defect}" for defect in known.values()))
            return Verdict(name, "failed", "\n".join(new), self.wrong[new[0]], notes)
        if known:
            which = "; ".join(dict.fromkeys(map(str, known.values())))
            detail = "\n".join([*known, f"known defect {which}"])
            return Verdict(name, "known_defect", detail, self.wrong[next(iter(known))], tuple(self.notes))
        if not self.right:
            return Verdict(name, "not_run", "; ".join(self.notes))
        return Verdict(name, "passed", opening + "; ".join(self.right), notes=tuple(self.notes))


def each_run(trial: Trial, name: str, find: Callable[[Records], Findings], opening: str = "") -> Verdict:
    return worst([find(trial.runs[run]).verdict(name, trial.defects(run), opening) for run in trained(trial)])
