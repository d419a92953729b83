"""titancheck list: the cases of a cases file."""

import argparse

from titancheck.cases.loading import find_cases_file
from titancheck.commands.run import add_suite
from titancheck.errors import ExitCode
from titancheck.plan.settings import add_flags, load_settings
from titancheck.plan.suites import suite_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ["cases", "python"])
    add_suite(parser)


def main(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args))
    suite = suite_in(find_cases_file(settings.cases), settings, vars(args))
    cases = suite.cases
    rows = [("name", "ranks", "stack", "checks", "description")]
    for case in cases:
        description = f"{case.test_descr}{' (disabled)' if case.disabled else ''}"
        if refusal := suite.refusals.get(case.test_name):
            description += f" ({refusal})"
        rows.append(
            (case.test_name, str(case.ngpu), case.stack or "default", ",".join(case.checks), description)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return ExitCode.PASSED if cases else ExitCode.NOTHING_SELECTED
