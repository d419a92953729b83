"""titancheck verify: one config, held to every check that applies."""

import argparse
from pathlib import Path
from typing import Any

from titancheck.cases.definition import ALL_CHECKS, OverrideDefinitions
from titancheck.cases.loading import Suite, validate
from titancheck.commands.run import add_debugging
from titancheck.plan.settings import USUAL_RANKS, add_flags, load_settings
from titancheck.worker.protocol import Intents

NAME = "verify"
MOST_STEPS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_debugging(parser)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="test_reports/verify", metavar="DIR", help="the folder for logs and reports"
    )
    parser.add_argument("--checks", metavar="A,B", help="the checks to run (default: all that apply)")
    parser.add_argument(
        "--precision", default="float32", choices=("float32", "native"), help="what parity computes in"
    )
    parser.add_argument(
        "--reference", default="", metavar="FLAGS", help="parallelism flags for parity's reference"
    )
    parser.add_argument(
        "--reference-ngpu", type=int, default=1, metavar="N", help="the ranks of that reference"
    )
    add_flags(parser)
    parser.epilog = "Trainer overrides go after '--'."
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace, **more: Any) -> int:
    flags = {"mode": "verify named" if getattr(args, "checks", None) else "verify", **vars(args), **more}
    settings = load_settings(flags)
    case = OverrideDefinitions(
        [args.overrides],
        " ".join(args.overrides) or "the base config",
        NAME,
        settings.ngpu or USUAL_RANKS,
        checks=[name.strip() for name in (flags["checks"] or ALL_CHECKS).split(",")],
        precision=flags.get("precision", "float32"),
        reference=[flags.get("reference", "")],
        reference_ngpu=flags.get("reference_ngpu", 1),
    )
    validate([case])
    suite = Suite((case,), intents=Intents(most_steps=MOST_STEPS, log_each_step=True))

    from titancheck.pytest_plugin.front import run_pytest

    return run_pytest(suite, Path(args.out), {**flags, "test_name": NAME, "overrides": []})
