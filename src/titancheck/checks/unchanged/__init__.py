"""The case against itself on another commit, interpreter, stack or backend."""

from dataclasses import replace

from titancheck.checks import controlled
from titancheck.checks.changes import Changes, obstacle
from titancheck.checks.controlled import Controlled, each_computation
from titancheck.checks.trial import Check, LaunchFailed, Trial, Variant, always
from titancheck.checks.unchanged import lines, runs, steps
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.worker.protocol import Intents, Step

PROBES = ("batches", "initial", "state", "updates", "validation")


def _judge(launches: Controlled) -> Verdict:
    trial, found = launches.trial, Changes("unchanged", launches.trial)
    try:
        ours, theirs = _as_written(launches, elsewhere=False), _as_written(launches, elsewhere=True)
    except LaunchFailed as failure:
        found.add("completes", str(failure))
        return found.verdict("")
    if not (first_bit := runs.first_other_bit(ours, theirs)):
        count = len(ours.ranks[0].all(Step))
        held = f"identical to {trial.other_side}: every bit of {count} steps' batches, weights and reports"
        return found.verdict(held, {"held": "identical"})

    same_start = runs.start(ours, theirs, found, trial)
    # From the same weights and batches, so that one change does not show again in all that follows it.
    if why := controlled.obstacle(trial):
        found.add("optimizer", f"{first_bit}, and rounding cannot be told from a change: {why}")
        summary, data = "", dict[str, object]()
    else:
        summary, data = steps.judge(launches, found)
    runs.rest(ours, theirs, found, same_start and not (found.meant or found.unmeant))
    if trial.settings.exact and not (found.unmeant or found.meant):
        found.add("rounding", f"{first_bit}\nthat is within rounding, and --exact demands equal bits")
    held = "changed" if found.unmeant else "accepted" if found.meant else "rounding"
    verdict = found.verdict(
        f"within rounding of {trial.other_side}: {summary}\n{first_bit}", {**data, "held": held}
    )
    return lines.shown(verdict, launches) if found.unmeant else verdict


def _as_written(launches: Controlled, elsewhere: bool) -> Records:
    trial, own = launches.trial, launches.own
    # The case's own run serves, unless it has no seed or began from what an earlier run left.
    if not (elsewhere or launches.run or own.run.seed is None):
        return own
    variant = Variant(
        f"as written{launches.suffix}", launches.run, probes=PROBES, intents=Intents(seeded=True)
    )
    return trial.launch(replace(variant, elsewhere=elsewhere))


def judge(trial: Trial) -> Verdict:
    return each_computation(trial, _judge)


CHECK = Check("unchanged", judge, PROBES, obstacle, always)
