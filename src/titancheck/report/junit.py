"""junit.xml, and reading the one that another runner wrote."""

from datetime import UTC, datetime
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, JUnitXmlError, Skipped
from junitparser import TestCase as PlainTestCase
from junitparser.xunit2 import FlakyFailure, RerunFailure, TestCase, TestSuite

from titancheck.errors import UsageError
from titancheck.report import explain, gate
from titancheck.report.memo import once_per_case
from titancheck.report.model import CaseResult, Results
from titancheck.report.terminal import describe_failure

FILE_NAME = "junit.xml"
SIGNATURE = '<testsuites name="titancheck"'


def render(results: Results, folder: Path) -> str:
    """`results` must be clean."""
    suite = TestSuite(explain.title(results))
    for name, value in ({"backend": results.environment.get("backend")} | explain.versions(results)).items():
        if value:
            suite.add_property(name, str(value))
    tests = [_test(case, results.suite, folder) for case in results.cases]
    if problems := gate.problems(results):
        # A reader of JUnit sees only test cases, so a red gate must be one.
        tests.append(TestCase("gate", results.suite, 0.0))
        tests[-1].append(_result(Error(problems[0], "gate"), "\n".join(problems)))
    suite.extend(tests)
    root = JUnitXml("titancheck")
    root.append(suite)
    counts = gate.counts(results)
    for node in (root, suite):
        node.tests, node.failures, node.errors = len(tests), counts.get("failed", 0), int(bool(problems))
        node.time = round(results.seconds, 3)
    suite.skipped = sum(counts.get(status, 0) for status in ("known_defect", "blocked", "not_run"))
    if results.started > 0:
        suite.timestamp = datetime.fromtimestamp(results.started, UTC).isoformat(timespec="seconds")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{root.tostring().decode()}\n'


def read_foreign(folder: Path) -> Results:
    """The results of a suite that left only a junit.xml."""
    path = folder / FILE_NAME
    try:
        suites = list(JUnitXml.fromfile(str(path)))
        cases = tuple(_foreign_case(test) for suite in suites for test in suite)
        seconds = sum(suite.time or 0.0 for suite in suites)
    except (OSError, SyntaxError, ValueError, JUnitXmlError) as error:
        raise UsageError(f"{path} is not readable JUnit XML: {error}. Run the suite again.") from None
    started = path.stat().st_mtime - seconds
    return Results(folder.name, cases=cases, complete=True, started=started, seconds=seconds)


@once_per_case
def _test(case: CaseResult, suite: str, folder: Path) -> TestCase:
    test = TestCase(case.name, suite, round(case.seconds, 3))
    cause = explain.cause(case)
    if case.status == "failed":
        found = explain.diagnosis(case)
        kind = found.kind if found else next((check.name for check in explain.deviations(case)), "failed")
        test.append(_result(Failure(cause, kind), describe_failure(case, folder)))
    elif case.status not in gate.PASSED:
        # A blocked case is a skip: its blocker is the one failure.
        kind = {"known_defect": "pytest.xfail", "not_run": "pytest.skip"}.get(case.status, case.status)
        test.append(_result(Skipped(cause, kind), describe_failure(case, folder)))
    for attempt, line in zip(case.attempts, explain.attempts(case), strict=True):
        retried = RerunFailure if case.status == "failed" else FlakyFailure
        entry = retried(line, attempt.triage.kind if attempt.triage else "unknown")
        entry.stack_trace = f"{line}\nlog: {attempt.log}"
        test.add_interim_result(entry)
    if case.checks:
        test.system_out = "\n".join(f"{check.name}: {check.status}: {check.detail}" for check in case.checks)
    return test


def _result(result: Error | Failure | Skipped, text: str) -> Error | Failure | Skipped:
    result.text = text
    return result


def _foreign_case(test: PlainTestCase) -> CaseResult:
    name = "::".join(filter(None, [test.classname, test.name]))
    outcome = min(test.result, key=lambda result: isinstance(result, Skipped), default=None)
    if outcome is None:
        return CaseResult(name, "passed", test.time or 0.0)
    skipped = "known_defect" if outcome.type == "pytest.xfail" else "not_run"
    status = skipped if isinstance(outcome, Skipped) else "failed"
    return CaseResult(name, status, test.time or 0.0, reason=outcome.message or outcome.text or "")
