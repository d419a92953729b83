"""The results of many nights, for tests of the history."""

import random

from titancheck.checks.verdict import Verdict
from titancheck.report import store
from titancheck.report.model import CaseResult, Results


def commit(night):
    return f"{0xABC000000 + night:09x}"


def case(name, status, error=1e-6, seconds=5.0):
    verdict = "failed" if status == "failed" else "passed"
    check = Verdict("parity", verdict, "gradients differ", data={"errors": {"w": [error, 1e-4]}})
    overrides = ("--job.description 'a b'",)
    return CaseResult(name, status, seconds, (check,), stack="torchtitan", ranks=2, overrides=overrides)


def run(night, cases, at=None, torch="2.13.0"):
    environment = {
        "backend": "cpu",
        "commits": {"torchtitan": at or commit(night)},
        "versions": {"torch": torch},
    }
    return Results("nightly", environment, tuple(cases), True, 1790000000.0 + 86400 * night)


def write_nights(folder, nights, cases):
    """Case 7 breaks two thirds of the way, every tenth is flaky, and case 3's error and time grow."""
    chance = random.Random(0)
    for night in range(nights):
        results = []
        for number in range(cases):
            broken, growth = number == 7 and night >= 2 * nights // 3, 1 + (night / 10) * (number == 3)
            status = (
                "failed" if broken else "flaky" if number % 10 == 0 and chance.random() < 0.1 else "passed"
            )
            error = 0.5 if broken else 1e-6 * chance.uniform(1, 2) * growth
            results.append(case(f"case_{number}", status, error, chance.uniform(5, 6) * growth))
        store.save(run(night, results), folder / str(night))
