"""titancheck verify: one config, held to every check that applies."""

import argparse
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import parse_overrides
from titancheck.cases.definition import ALL_CHECKS, OverrideDefinitions
from titancheck.cases.loading import Suite, validate
from titancheck.commands.run import add_debugging
from titancheck.plan.settings import USUAL_RANKS, add_flags, load_settings
from titancheck.worker.protocol import Intents

NAME = "verify"
MOST_STEPS = 6
_FIELDS = {"precision": "float32", "reference": "", "reference_ngpu": 1}  # of a case, with their defaults


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--shrink", action="store_true", help="train small twins of the config, on up to --ngpu ranks"
    )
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
    fields = {name: flags[name] for name, usual in _FIELDS.items() if flags.get(name, usual) != usual}
    if "reference" in fields:
        fields["reference"] = [fields["reference"]]
    if flags["checks"]:
        fields["checks"] = [name.strip() for name in flags["checks"].split(",")]
    if flags.get("shrink"):
        from titancheck.commands import shrink

        suite, flags["notes"] = shrink.suite_for(
            settings, parse_overrides(args.overrides), Path(args.out), fields
        )
    else:
        about, ranks = " ".join(args.overrides) or "the base config", settings.ngpu or USUAL_RANKS
        case = OverrideDefinitions([args.overrides], about, NAME, ranks, **{"checks": [ALL_CHECKS], **fields})
        validate([case])
        suite = Suite((case,), intents=Intents(most_steps=MOST_STEPS, log_each_step=True))
    names = ",".join(case.test_name for case in suite.cases)

    from titancheck.pytest_plugin.front import run_pytest

    return run_pytest(suite, Path(args.out), {**flags, "test_name": names, "overrides": []})
