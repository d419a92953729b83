"""titancheck sft OUT"""

import argparse
import functools
import time
from dataclasses import replace
from pathlib import Path

from titancheck.errors import ExitCode
from titancheck.plan.settings import add_flags, load_settings
from titancheck.sft.recipe import DEFAULT, add_recipe_flags, load_recipe, shipped_recipes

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

say = functools.partial(print, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", type=Path, help="the output folder; a rerun reuses its stages")
    known = ", ".join(shipped_recipes())
    parser.add_argument("--recipe", default=DEFAULT, help=f"{known}, or a TOML file (default: {DEFAULT})")
    add_recipe_flags(parser)
    add_flags(parser, SETTINGS)
    parser.epilog = "Overrides for the trainer follow '--', as in: -- --training.steps 20"
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace) -> int:
    from titancheck.report import gate, terminal, write
    from titancheck.report.clean import clean_text, inert
    from titancheck.report.model import Results
    from titancheck.sft.pipeline import STAGES, open_pipeline
    from titancheck.sft.reuse import REUSED

    recipe = load_recipe(args.recipe, vars(args), args.overrides)
    settings = load_settings({name: getattr(args, name) for name in SETTINGS})
    results = Results("sft", started=time.time(), planned=tuple(STAGES))
    with open_pipeline(recipe, settings, args.out, say) as pipeline:
        write.claim(args.out)
        try:
            for stage in STAGES:
                result = pipeline.result(stage)
                results = replace(results, cases=(*results.cases, result))
                if result.status == "blocked":
                    continue
                took = "reused" if pipeline.outcomes[stage].reused else f"{result.seconds:.1f} s"
                say(f"{result.status.upper()} {stage} ({took})")
                for check in result.checks if result.status != "failed" else ():
                    notes = [note for note in check.notes if note != REUSED]
                    lines = [f"  {check.name}: {check.detail}".replace("\n", "\n    "), *notes]
                    say(inert(clean_text("\n    ".join(lines))))
            results = gate.decide(replace(results, complete=True), settings)
        finally:
            results = replace(
                results, environment=pipeline.environment, seconds=time.time() - results.started
            )
            write.write_reports(results, args.out, html=True)
    say("\n".join(terminal.summary_lines(results, args.out)))
    if pipeline.misused:
        return ExitCode.USAGE_ERROR
    return gate.exit_code(results)
