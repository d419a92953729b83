"""The first thing to run on a new machine: its devices compute, and its packages go together."""

from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import ask_stack, find_stack
from titancheck.plan.preflight import check_environment
from titancheck.plan.settings import load_settings
from titancheck.worker.protocol import Inspect, Inspections


def test_the_stack_can_run_here(titancheck_out):
    settings = load_settings()
    target = find_target(settings)
    stack = find_stack(target, settings.stack)
    assert list(map(str, check_environment(target, [stack], titancheck_out))) == []
    imported = ask_stack(target, stack, {}, titancheck_out, Inspect((), stack.is_users), Inspections)
    assert imported == Inspections(())
