"""A search's output folder: what an earlier run left there, and the reports and found.py of this one."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from titancheck.cases.writing import cases_file
from titancheck.explore import findings
from titancheck.explore.features import JOINT, Base
from titancheck.explore.outcomes import Outcomes
from titancheck.explore.space import Combination, Space
from titancheck.files import refuse_foreign, write_own
from titancheck.plan.config import SHIPPED
from titancheck.plan.fingerprint import declared
from titancheck.plan.planning import Plan
from titancheck.report import gate, store
from titancheck.report.clean import clean_text
from titancheck.report.model import CaseResult, Results
from titancheck.report.write import claim, write_reports, writing_to
from titancheck.runner.session import Session, describe_environment

FILE_NAME = "found.py"
SIGNATURE = "Written by `titancheck explore`"
_INPUTS = "explore"  # among the files of the results' environment: the digest of what the outcomes rest on


@dataclass
class Record:
    session: Session
    plan: Plan  # of the base config
    base: Base
    space: Space
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        session, plan, settings = self.session, self.plan, self.session.settings
        assert plan.stack
        self._stack = plan.stack
        files = [
            plan.config_path,
            *settings.known_defects,
            *filter(Path.is_file, map(Path, settings.plugins)),
        ]
        config = [self.base.overrides, self.base.near, plan.stack.entry, settings.plugins]
        ours = Path(__file__).parents[1]
        self._inputs = declared(session.target, [*plan.stack.sources, ours], config, files).key
        self._environment = describe_environment(session.target, [plan.stack])

    def open(self) -> dict[Combination, CaseResult]:
        """The outcomes of the last run, if they still stand."""
        out, kept = self.session.out, {}
        refuse_foreign(out / FILE_NAME, SIGNATURE)
        refuse_foreign(out / store.FILE_NAME, store.SIGNATURE)
        earlier = store.load(out) if (out / store.FILE_NAME).exists() else Results("")
        if earlier.environment.get("files", {}).get(_INPUTS) == self._inputs:
            named = {frozenset(case.description.split(JOINT)): case for case in earlier.cases}
            known = self.space.features.keys()
            kept = {
                names: case for names, case in named.items() if names <= known and self.space.can_run(names)
            }
            self.notes.append(f"it went on from {len(kept)} combinations of earlier runs")
        elif earlier.cases:
            self.notes.append(
                "it began anew, since the code, config or environment changed after the last run"
            )
        claim(out)
        self.write(kept, complete=False)
        return kept

    def write(self, outcomes: Outcomes, complete: bool, final: bool = False) -> Results:
        """Only the `final` one is worth the time that the grid and the page take."""
        session = self.session
        grid = findings.grid(outcomes, self.space, session.defects) if final else {}
        found = [
            replace(one, stack=self._stack.name) for one in findings.cases_of(outcomes, self.space, self.base)
        ]
        pairs = Counter(
            status for name, row in grid.items() for other, status in row.items() if other != name
        )
        tally = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in pairs.most_common())
        results = Results(
            session.out.name,
            {**self._environment, "files": {_INPUTS: self._inputs}},
            tuple(outcomes.values()),
            complete,
            session.since,
            time.time() - session.since,
            notes=(
                *self.base.notes,
                *self.notes,
                *session.engines.notes,
                *(f"{FILE_NAME} has {case.test_name}, {case.test_descr}" for case in found),
                *([f"of {pairs.total()} pairs of features: {tally}"] if pairs else []),
            ),
            grid=grid,
        )
        results = gate.decide(results, session.settings)
        write_reports(results, session.out, html=final)
        config = None if self.plan.config_path == SHIPPED else self.plan.config_path
        with writing_to(session.out):
            write_own(session.out / FILE_NAME, clean_text(cases_file(found, config, SIGNATURE)), SIGNATURE)
        return results
