"""junit.xml, and reading the one that another runner wrote."""

from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

from junitparser import Error, Failure, JUnitXml, Skipped
from junitparser.xunit2 import FlakyFailure, RerunFailure, TestCase, TestSuite

from titancheck.errors import UsageError
from titancheck.report import explain, gate
from titancheck.report.model import CaseResult, Results
from titancheck.report.terminal import describe_failure

FILE_NAME = "junit.xml"
SIGNATURE = '<testsuites name="titancheck"'
_BAD = ("failure", "error")


def render(results: Results, folder: Path) -> str:
    """`results` must be clean."""
    suite = TestSuite(explain.title(results))
    facts = {"backend": results.environment.get("backend"), "commit": explain.commits(results)}
    for name, value in (facts | explain.versions(results)).items():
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
        root = ElementTree.parse(path).getroot()
        tests = list(root.iter("testcase"))
        cases = tuple(_foreign_case(test) for test in tests if test.get("name"))
        seconds = sum(float(suite.get("time") or 0) for suite in root.iter("testsuite"))
        counted = any(int(node.get(kind) or 0) for node in root.iter() for kind in ("failures", "errors"))
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not readable JUnit XML: {error}. Run the suite again.") from None
    suites = (node for node in root.iter() if node.tag.startswith("testsuite"))
    problems = [_message(one) or one.tag for suite in suites for one in suite if one.tag in _BAD]
    if counted and not problems and all(case.status != "failed" for case in cases):
        problems.append("it counts failures or errors that it does not list")
    # An interrupted pytest leaves a nameless stub for the test that was running.
    complete, started = len(cases) == len(tests), path.stat().st_mtime - seconds
    return Results(folder.name, {}, cases, complete, started, seconds, tuple(problems))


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
        lines = [f"{check.name}: {check.status}: {check.detail}" for check in case.checks]
        test.system_out = "\n".join([*lines, *(f"warning: {text}" for text in case.warnings)])
    return test


def _result(result: Error | Failure | Skipped, text: str) -> Error | Failure | Skipped:
    result.text = text
    return result


def _foreign_case(test: ElementTree.Element) -> CaseResult:
    name = "::".join(filter(None, [test.get("classname"), test.get("name")]))
    seconds = float(test.get("time") or 0)
    for outcome in (one for one in test if one.tag in _BAD):
        return CaseResult(name, "failed", seconds, reason=_message(outcome))
    for outcome in test.findall("skipped"):
        status = {"pytest.xfail": "known_defect", "blocked": "blocked"}.get(
            outcome.get("type", ""), "not_run"
        )
        return CaseResult(name, status, seconds, reason=_message(outcome))
    return CaseResult(
        name, "flaky" if any(one.tag.startswith("flaky") for one in test) else "passed", seconds
    )


def _message(outcome: ElementTree.Element) -> str:
    return outcome.get("message") or outcome.text or ""
