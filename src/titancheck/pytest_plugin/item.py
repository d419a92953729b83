"""A case as a pytest item."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.pytest_plugin.debugging import examine
from titancheck.pytest_plugin.request import RESULT, request_of
from titancheck.report.model import CaseResult
from titancheck.report.store import case_to_json
from titancheck.report.terminal import describe_failure


class CaseItem(pytest.Item):
    def __init__(
        self,
        *,
        case: OverrideDefinitions,
        suite: Suite,
        outcome: Callable[["CaseItem"], CaseResult],
        **kwargs: Any,
    ) -> None:
        super().__init__(name=case.test_name, **kwargs)
        self.case, self.suite, self._outcome = case, suite, outcome

    def runtest(self) -> None:
        request, result = request_of(self.config), self._outcome(self)
        self.user_properties.append((RESULT, case_to_json(result)))
        if result.status == "failed" and request.flags.get("pdb"):
            examine(result, request.out)
        if result.status == "failed" or (result.status == "flaky" and request.settings.fail_on_flaky):
            pytest.fail(describe_failure(result, request.out), pytrace=False)
        if result.status == "known_defect":
            # For a traceback, pytest would parse source beside our threads: see plan/syntax.py.
            raise pytest.xfail.Exception(result.reason, pytrace=False)
        if result.status in ("not_run", "blocked"):
            pytest.skip(result.reason)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
