"""titancheck verify: one config, held to every check that applies."""

import argparse
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import parse_overrides, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite, validate
from titancheck.files import read_toml
from titancheck.plan.config import contained_checkpoints, default_config_path, flatten, has_recipe
from titancheck.plan.settings import add_flags, load_settings

NAME = "verify"
MOST_STEPS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="test_reports/verify", metavar="DIR", help="the folder for logs and reports"
    )
    parser.add_argument(
        "--checks", default="all", metavar="A,B", help="the checks to run (default: all that apply)"
    )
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
    flags = {"mode": "verify", **vars(args), **more}
    settings = load_settings(flags)
    changes = _changes(flatten(read_toml(default_config_path(settings))), args.overrides)
    case = OverrideDefinitions(
        [[*changes, *args.overrides]],
        " ".join(args.overrides) or "the base config",
        NAME,
        settings.ngpu,
        checks=[name.strip() for name in flags["checks"].split(",")],
        precision=flags.get("precision", "float32"),
        reference=[flags.get("reference", "")],
        reference_ngpu=flags.get("reference_ngpu", 1),
    )
    validate([case])
    notes = [f"verify ran with {' '.join(changes)}"] if changes else []

    from titancheck.pytest_plugin.front import run_pytest

    return run_pytest(Suite((case,)), Path(args.out), {**flags, "test_name": NAME, "notes": notes})


def _changes(config: dict[str, Any], overrides: list[str]) -> list[str]:
    """What makes a production config a short run that touches nothing of the real job's."""
    own = parse_overrides(overrides)
    given = {override.key for override in own}
    tracked = config.get("metrics.enable_wandb", has_recipe(config, own))
    steps = config.get("training.steps", MOST_STEPS + 1)
    wanted = [
        f"--training.steps {MOST_STEPS}" if isinstance(steps, int) and steps > MOST_STEPS else "",
        "--metrics.log_freq 1" if config.get("metrics.log_freq") != 1 else "",
        "--metrics.no_enable_wandb" if tracked else "",
        " ".join(to_argv(contained_checkpoints(config, own))),
    ]
    return [change for change in wanted if change and parse_overrides([change])[0].key not in given]
