"""titancheck explore OUT: search combinations of the stack's features for faults."""

import argparse
import contextlib
import math
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.cases.arguments import parse_overrides, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.errors import UsageError
from titancheck.explore import changes
from titancheck.explore.features import Base, space_of
from titancheck.explore.findings import faults
from titancheck.explore.record import Record
from titancheck.explore.search import OutOfTime, Search
from titancheck.explore.trials import SessionTrials
from titancheck.plan.planning import Plan
from titancheck.plan.preflight import refuse
from titancheck.plan.settings import USUAL_RANKS, add_flags, load_settings
from titancheck.report import gate
from titancheck.report.clean import show
from titancheck.report.model import CaseResult
from titancheck.report.terminal import summary_lines
from titancheck.report.write import holding
from titancheck.runner.session import Session

SETTINGS = (
    *("backend", "devices", "stack", "python", "config_path", "ngpu", "launcher", "jobs", "timeout"),
    *("hang_timeout", "no_cache", "known_defects", "plugins", "explore_with", "explore_without"),
)
# With its model. More cover pairs in fewer runs, and make a failure slower to reduce.
MOST_FEATURES, MOST_NEAR_A_CONFIG = 7, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", metavar="OUT", help="the folder for logs, reports and found.py; a later run goes on from it")
    add("--minutes", metavar="M", type=float, default=30.0, help="after which no case starts (default: 30)")
    add("--seed", metavar="S", type=int, default=0, help="one seed gives one sequence (default: 0)")
    add("--changed-since", metavar="REF", help="start with the features whose code changed since REF")
    add_flags(parser, SETTINGS)
    parser.epilog = "Trainer overrides after '--' apply to every case."
    parser.set_defaults(overrides=[])


def main(args: argparse.Namespace) -> int:
    if not 0 < args.minutes < math.inf:
        raise UsageError(f"--minutes is {args.minutes}. It must be a number above 0.")
    deadline, settings, out = time.monotonic() + 60 * args.minutes, load_settings(vars(args)), Path(args.out)
    overrides = to_argv(parse_overrides(args.overrides))
    with contextlib.ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        stack.enter_context(holding(out))
        session = stack.enter_context(contextlib.closing(Session(settings, out)))
        record = _prepare(session, overrides, args)
        outcomes = record.open()

        def ended(result: CaseResult) -> None:
            status = "unsupported" if result.status == "not_run" else result.status.replace("_", " ")
            show(f"{status:<12} {result.name}  {result.description}")
            record.write(outcomes, complete=False)

        trials = SessionTrials(session, record.base, record.space, deadline, ended, outcomes, session.defects)
        most = MOST_NEAR_A_CONFIG if record.base.near else MOST_FEATURES
        try:
            Search(record.space, trials, args.seed, most).run()
            record.notes.append("nothing is left to try, but for what would repeat a failure or a refusal")
        except OutOfTime:
            record.notes.append("the time ran out; the same command goes on from here")
        except BaseException:
            record.write(outcomes, complete=False, final=True)
            raise
        results = record.write(outcomes, complete=True, final=True)
    # Of each fault's cases, the terminal shows the smallest alone.
    smallest = {outcomes[names].name for names in faults(outcomes, record.space)}
    shown = (case for case in results.cases if case.status != "failed" or case.name in smallest)
    show("\n".join(summary_lines(replace(results, cases=tuple(shown)), out)))
    return gate.exit_code(results)


def _prepare(session: Session, overrides: Sequence[str], args: argparse.Namespace) -> Record:
    def plan_with(flags: Sequence[str]) -> Plan:
        case = OverrideDefinitions([[*overrides, *flags]], test_name="base", ngpu=1)
        return session.plan_of(case, Suite((case,)))

    plan, settings, target = plan_with([]), session.settings, session.target
    assert plan.stack
    session.plans[plan.name] = plan  # so that its stack's environment is checked
    inspection = session.inspect(plan)
    if inspection.refusal or not inspection.resolved:
        refuse(session.review([plan])[plan.name][0].problems)
        raise UsageError(f"the trainer refuses {plan.config_path}. Run it to see why.")
    base = Base(inspection, overrides, target.backend, plan.stack.uses_npu, args.config_path is not None)
    ranks = settings.ngpu or USUAL_RANKS
    if target.backend != "cpu" and settings.launcher is None and ranks > len(target.devices):
        raise UsageError(f"{ranks} ranks need as many devices. Pass --ngpu {len(target.devices)}.")
    space = space_of(base, lambda flags: session.inspect(plan_with(flags)), settings, ranks)
    show(f"exploring {len(space.features)} features of {plan.stack.name} in {plan.stack.sources[0].parent}")
    if args.changed_since is not None:
        space, changed = changes.changed_first(space, plan.stack.sources, args.changed_since)
        show(f"changed since {args.changed_since}: {', '.join(changed) or 'no feature in particular'}")
    return Record(session, plan, base, space)
