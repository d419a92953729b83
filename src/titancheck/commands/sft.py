"""titancheck sft OUT"""

import argparse
from pathlib import Path

from titancheck.cases.loading import Suite
from titancheck.plan.settings import add_flags, load_settings
from titancheck.sft.recipe import DEFAULT, STAGES, add_recipe_flags, load_recipe, shipped_recipes

SETTINGS = (
    "backend",
    "devices",
    "stack",
    "python",
    "launcher",
    "nnodes",
    "hang_timeout",
    "no_cache",
    "require",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", type=Path, help="the output folder; a rerun reuses its stages")
    known = ", ".join(shipped_recipes())
    parser.add_argument("--recipe", default=DEFAULT, help=f"{known}, or a TOML file (default: {DEFAULT})")
    parser.add_argument(
        "--until", choices=list(STAGES), metavar="STAGE", help=f"the last to run: {', '.join(STAGES)}"
    )
    add_recipe_flags(parser)
    add_flags(parser, SETTINGS)
    parser.epilog = "Overrides for the trainer follow '--', as in: -- --training.steps 20"
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace) -> int:
    from titancheck.pytest_plugin.front import run_pytest
    from titancheck.sft.stages import stages_for

    recipe = load_recipe(args.recipe, vars(args), args.overrides)
    flags = {name: getattr(args, name) for name in SETTINGS} | {
        "ngpu": recipe.ngpu,
        "timeout": recipe.timeout,
    }
    load_settings(flags)  # a mistake is reported before OUT is touched
    return run_pytest(Suite(tuple(stages_for(recipe, args.until))), args.out, flags)
