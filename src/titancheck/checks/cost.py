"""What a step costs, counted and not timed, against the other side or a baseline."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping

from titancheck.checks.changes import Changes, obstacle
from titancheck.checks.trial import Check, Trial, Variant, always, note_on_settings, trained
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import kinds_of
from titancheck.worker.protocol import Cost, Intents, Step

STEPS = 4  # the first also builds the optimizer's state, and is not counted
MOST_RISE = 0.05
QUANTITIES = {
    "operations": "floating-point operations",
    "collectives": "collectives",
    "collective_bytes": "bytes in collectives",
    "host_reads": "reads of a device value by the host",
    "peak_bytes": "bytes of live tensors at the peak",
    "growth_bytes": "bytes of tensors that outlast it",
}
Counts = Mapping[str, Mapping[str, float]]  # of one step, by quantity and then by module


def counted(trial: Trial, elsewhere: bool = False) -> Records:
    run = trained(trial)[0]
    intents = Intents(seeded=True, steps=STEPS, undisturbed=True, uncompiled=True)
    return trial.launch(Variant("cost", run, probes=["cost"], intents=intents, elsewhere=elsewhere))


def counts_of(records: Records) -> dict[str, dict[str, float]]:
    """Work is summed over the ranks. Memory is that of the rank which holds most."""
    steps = [rank.all(Cost)[1:] for rank in records.ranks]
    counts: dict[str, dict[str, float]] = {}
    for quantity in ("operations", "collectives", "collective_bytes", "host_reads"):
        total: Counter[str] = Counter()
        for cost in (cost for each in steps for cost in each):
            total.update(_by_kind(cost.counts.get(quantity, {})))
        counts[quantity] = {module: count / len(steps[0]) for module, count in total.items()}
    peaks = (_by_kind(cost.counts["peak_bytes"]) for each in steps for cost in each)
    counts["peak_bytes"] = max(peaks, key=_sum)
    counts["growth_bytes"] = max(map(_growth, steps), key=_sum)
    return counts


def rises(ours: Counts, theirs: Counts) -> list[str]:
    found = []
    for quantity, words in QUANTITIES.items():
        now, before = _sum(ours[quantity]), _sum(theirs[quantity])
        if now > before * (1 + MOST_RISE):
            added = {
                module: count - theirs[quantity].get(module, 0) for module, count in ours[quantity].items()
            }
            module = max(added, key=added.__getitem__)
            share = f" (+{now / before - 1:.0%})" if before else ""
            where = f"in {module}" if module else "outside the model's layers"
            found.append(
                f"a step has {now:,.0f} {words}, not {before:,.0f}{share}: {added[module]:,.0f} more {where}"
            )
    return found


def summary(ours: Counts, theirs: Counts) -> str:
    pairs = ((words, _sum(ours[quantity]), _sum(theirs[quantity])) for quantity, words in QUANTITIES.items())
    return "; ".join(
        f"{now:,.0f} {words}" + (f" ({now / before - 1:+.1%})" if before and now != before else "")
        for words, now, before in pairs
    )


def slower(ours: Records, theirs: Records) -> str:
    """By more than both 5% and three times the spread of the steps' times."""
    now, before = ([one.seconds for one in records.ranks[0].all(Step)[1:]] for records in (ours, theirs))
    if min(len(now), len(before)) < 2:
        return ""
    usual, spread = statistics.median(before), max(map(statistics.stdev, (now, before)))
    if statistics.median(now) <= usual + max(MOST_RISE * usual, 3 * spread):
        return ""
    return f"a step takes {statistics.median(now):.3g} s, not {usual:.3g} s (their spread is {spread:.1g} s)"


def _sum(by_module: Mapping[str, float]) -> float:
    return sum(by_module.values())


def _by_kind(by_module: Mapping[str, float]) -> dict[str, float]:
    """All layers together, so that a rise in each is one rise."""
    kinds: dict[str, float] = defaultdict(float)
    for module, count in by_module.items():
        kinds[kinds_of([module])[0]] += count
    return dict(kinds)


def _growth(steps: list[Cost]) -> dict[str, float]:
    """The least that a step adds, so that a buffer which grows once does not count."""
    live = [_by_kind(cost.counts["live_bytes"]) for cost in steps]
    added = (
        {module: after.get(module, 0) - before.get(module, 0) for module in after | before}
        for before, after in itertools.pairwise(live)
    )
    least = min(added, key=_sum)
    return {module: size for module, size in least.items() if size} if _sum(least) > 0 else {}


def judge(trial: Trial) -> Verdict:
    found, records, run = Changes("cost", trial), counted(trial), trained(trial)[0]
    ours, theirs = counts_of(records), counts_of(counted(trial, elsewhere=True))
    found.notes += note_on_settings("cost", records, trial.runs[run])
    flaws = rises(ours, theirs)
    if trial.plan.target.backend != "cpu" and not trial.settings.against_backend:
        timed = Intents(seeded=True, steps=4 * STEPS, undisturbed=True)
        pair = [trial.launch(Variant("timed", run, intents=timed, elsewhere=side)) for side in (False, True)]
        flaws += filter(None, [slower(*pair)])
    for flaw in flaws:
        found.add("cost", flaw)
    data = {"counts": {quantity: _sum(ours[quantity]) for quantity in QUANTITIES}}
    return found.verdict(f"no count rose by over {MOST_RISE:.0%}: a step has {summary(ours, theirs)}", data)


def _obstacle(trial: Trial) -> str:
    other_kernels = trial.settings.against_stack or trial.settings.against_backend
    if other_kernels and "cost" not in trial.plan.case.checks:
        return "another stack or backend has other kernels. To compare their counts, name this check"
    return obstacle(trial)


CHECK = Check("cost", judge, (), _obstacle, always)
