"""titancheck run OUT: the cases of a cases file, as one pytest session."""

import argparse
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import parse_overrides
from titancheck.cases.loading import find_cases_file
from titancheck.cases.selection import excluded, named
from titancheck.cases.shard import parse_shard
from titancheck.plan.settings import add_flags, load_settings
from titancheck.plan.suites import suite_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the folder for logs and reports")
    add_selection(parser)
    add = parser.add_argument
    add("--shard", metavar="I/N", help="run the Ith of N parts, which take about equally long")
    add("--save-durations", action="store_true", help="record, beside the cases file, what --shard splits by")
    add("--changed-since", metavar="REF", help="only the cases that the stack's changes since REF can affect")
    add("--base", metavar="REF", help="run the failed cases again on this commit of the stack")
    add("--checks", metavar="A,B", help="the checks to run, in place of each case's own")
    add("--watch", action="store_true", help="after each save, run the cases that it can affect")
    add("--watch-round", help=argparse.SUPPRESS)  # a file in which this run lists what to watch
    add_debugging(parser)
    add_flags(parser)
    parser.epilog = "Trainer overrides after '--' apply to every case."
    parser.set_defaults(overrides=[])
    passed_on = parser.add_argument_group("passed on to pytest")
    passed_on.add_argument("-k", metavar="EXPRESSION", help="only cases whose names match")
    passed_on.add_argument("-n", metavar="N", help="spread the cases over N xdist workers")
    passed_on.add_argument("-x", action="store_true", help="stop at the first failure")
    passed_on.add_argument(
        "--lf", action="store_true", help="only the cases that failed in the last run into OUT"
    )


def add_debugging(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pdb", action="store_true", help="open the debugger where a rank or a comparison fails"
    )
    parser.add_argument("-s", action="store_true", help="show the ranks' output as it comes")


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--test_name", "--test-name", metavar="A,B", help="the cases to run (default: all)")
    add_suite(parser)
    parser.add_argument("--exclude", metavar="A,B", help="the cases to leave out")


def add_suite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--test_suite", "--test-suite", metavar="NAME", help="one of the file's lists of cases"
    )


def main(args: argparse.Namespace, **more: Any) -> int:
    flags = vars(args) | more
    if flags.get("checks") is not None:
        flags["only_checks"] = [name.strip() for name in flags["checks"].split(",")]
    # Read here first, so that a mistake is reported at once, and before OUT is touched.
    settings = load_settings(flags)
    suite = suite_in(find_cases_file(settings.cases), settings, flags)
    named(suite.cases, args.test_name)
    excluded(suite.cases, args.exclude)
    parse_overrides(args.overrides)
    if flags.get("shard") is not None:
        parse_shard(flags["shard"])
    extra = [f"-{name}={flags[name]}" for name in "kn" if flags.get(name)]
    extra += [option for option in ("-x", "--lf") if flags.get(option.lstrip("-"))]

    from titancheck.pytest_plugin.front import run_pytest

    return run_pytest(suite, Path(args.out), flags, extra)
