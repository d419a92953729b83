"""Runs combinations as cases of one session, whose warm processes and references they share."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from titancheck.cases.loading import Suite
from titancheck.checks.defects import Defect
from titancheck.explore.features import Base
from titancheck.explore.outcomes import allowing_for_refusals, refused
from titancheck.explore.search import OutOfTime
from titancheck.explore.space import Combination, Space
from titancheck.plan.planning import Plan
from titancheck.report.model import CaseResult
from titancheck.runner.session import Session


@dataclass
class SessionTrials:
    session: Session
    base: Base
    space: Space
    deadline: float  # on the monotonic clock; what has begun by then is finished
    ended: Callable[[CaseResult], None]
    outcomes: dict[Combination, CaseResult]
    defects: Mapping[str, Defect]

    def refusal(self, names: Combination) -> CaseResult | None:
        self._require_time()
        plan = self._plan(names)
        (review,) = self.session.review([plan])[plan.name]
        if not review.problems:
            return None
        blank = CaseResult(plan.name, "not_run", description=plan.case.test_descr)
        return refused(blank, review.problems[0].message)

    def run(self, combinations: Sequence[Combination]) -> None:
        plans = {names: self._plan(names) for names in combinations if names not in self.outcomes}
        if not plans:
            return
        if self.outcomes:
            self._require_time()
        session = self.session
        session.preflight(list(plans.values()))
        with ThreadPoolExecutor(session.settings.jobs or session.engines.pool.default_jobs) as threads:
            try:
                for (names, plan), result in zip(
                    plans.items(), threads.map(session.execute, plans.values()), strict=True
                ):
                    assert plan.stack
                    self.outcomes[names] = allowing_for_refusals(result, session.out, plan.stack.sources)
                    self.ended(self.outcomes[names])
            except BaseException:
                session.engines.cancel.set()
                raise

    def _plan(self, names: Combination) -> Plan:
        case = self.base.case(self.space, names)
        return self.session.plan_of(case, Suite((case,)))

    def _require_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime
