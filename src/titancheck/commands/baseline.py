"""titancheck baseline record|compare: the cases' curves, or with trainer overrides those of one config."""

import argparse

from titancheck.cases.loading import usual_file
from titancheck.commands import run, verify
from titancheck.plan.settings import add_flags, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument(
        "--out", default="test_reports/baseline", metavar="DIR", help="the folder for logs and reports"
    )
    run.add_selection(parser)
    add_flags(parser)
    parser.epilog = (
        "With no cases file, or with trainer overrides after '--', it takes one config, as 'verify' does."
    )
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace) -> int:
    mode = "record" if args.action == "record" else "suite"
    has_cases = load_settings(vars(args)).cases or usual_file() or args.test_name
    if args.overrides or not has_cases:
        return verify.main(args, checks="baseline", mode=mode)
    return run.main(args, only_checks=["baseline"], mode=mode)
