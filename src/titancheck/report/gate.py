"""Whether a run may count as green."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from titancheck.errors import ExitCode, did_you_mean
from titancheck.plan.settings import BACKENDS, Settings
from titancheck.report.model import STATUSES, CaseResult, Results

PASSED = ("passed", "flaky")
RAN = ("passed", "flaky", "known_defect", "failed")
CUT_SHORT = "the run did not finish: these are the results so far"
NOTHING_RAN = "nothing ran"


def decide(results: Results, settings: Settings, by_name: Collection[str] = ()) -> Results:
    """Holds what was judged to what was asked for. Every command's verdict is `exit_code` of this."""
    found = [*results.problems, *missing_evidence(results, settings.require)]
    if settings.fail_on_flaky and (flaky := [case.name for case in results.cases if case.status == "flaky"]):
        found.append(f"{', '.join(flaky)} passed only on a retry, and fail_on_flaky is set")
    cases = {case.name: case for case in results.cases}
    planned, spared = set(results.planned), set(results.spared)
    for name in by_name:
        if name not in planned:
            found.append(f"{name} was asked for by name, and another option left it out")
        elif name in cases and cases[name].status == "not_run" and name not in spared:
            found.append(f"{name} was asked for by name, and did not run: {cases[name].reason}")
    if results.complete and not results.shard and not found and (lost := sorted(planned - cases.keys())):
        found.append(f"{len(lost)} selected cases have no result, among them {lost[0]}")
    return replace(results, problems=tuple(dict.fromkeys(found)))


def exit_code(results: Results) -> ExitCode:
    if is_green(results):
        return ExitCode.PASSED
    nothing = problems(results) == (NOTHING_RAN,) and all(case.status == "not_run" for case in results.cases)
    return ExitCode.NOTHING_SELECTED if nothing else ExitCode.FAILED


def is_green(results: Results) -> bool:
    fine = (*PASSED, "known_defect", "not_run")
    return not problems(results) and all(case.status in fine for case in results.cases)


def problems(results: Results) -> tuple[str, ...]:
    """All that fails the gate, apart from its cases."""
    if not results.complete:
        return (CUT_SHORT, *results.problems)
    if not any(case.status in RAN for case in results.cases) and not nothing_was_due(results):
        return (NOTHING_RAN, *results.problems)
    return results.problems


def nothing_was_due(results: Results) -> bool:
    """Whether it is fine that no case ran: none was affected, or other shards hold the work."""
    elsewhere = results.shard and set(results.planned) - {case.name for case in results.cases}
    return bool(results.spared or elsewhere)


def missing_evidence(results: Results, require: Iterable[str]) -> tuple[str, ...]:
    """A sentence, fit for `Results.problems`, for each required backend or check that no pass vouches for."""
    backend = results.environment.get("backend") or "an unknown backend"
    seen = {check.name for case in results.cases for check in case.checks}
    missing = []
    for name in dict.fromkeys(require):
        if name in BACKENDS and name != backend:
            why = f"this run used {backend}. Run it with --backend {name}."
        elif name in BACKENDS:
            why = "" if any(_vouches_for(name, case) for case in results.cases) else "no case passed on it."
        elif name in passed_checks(results):
            why = ""
        elif name in seen:
            why = "no case passed that check."
        else:
            why = f"no case has that check. {did_you_mean(name, seen | {*BACKENDS} - {'auto'})}"
        if why:
            missing.append(f"the required evidence '{name}' is missing: {why}")
    return tuple(missing)


def passed_checks(results: Results) -> Counter[str]:
    """For each check, how many cases passed it."""
    return Counter(
        name
        for case in results.cases
        for name in dict.fromkeys(check.name for check in case.checks if check.status == "passed")
    )


def counts(results: Results) -> dict[str, int]:
    found = Counter(case.status for case in results.cases)
    return {status: found[status] for status in STATUSES if found[status]}


def _vouches_for(backend: str, case: CaseResult) -> bool:
    # A plain test that shows no sign of having computed anything says nothing about the devices.
    signs = (case.ranks, case.evidence.layouts, case.evidence.converters)
    used_it = any(signs) or any(check.status == "passed" for check in case.checks)
    return case.status in PASSED and used_it and (backend == "cpu" or not case.evidence.emulated)
