"""The model as it trains against transformers' implementation, from the same weights and batches."""

import functools
from typing import Any

from titancheck.checks import controlled
from titancheck.checks.comparison.compare import LOGITS, compare, measure_noise
from titancheck.checks.comparison.conclude import Sides
from titancheck.checks.controlled import Controlled, each_computation
from titancheck.checks.trial import Check, Trial, require_transformers, trained
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records, read_records
from titancheck.worker.protocol import Oracle, Tensors, Trouble

MOST_PARAMETERS = 2_000_000_000  # one process holds the whole model, three times over, in float32


class _Unlike(Exception):
    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble


def obstacle(trial: Trial) -> str:
    for records in (trial.runs[run] for run in trained(trial)):
        if records.parameters > MOST_PARAMETERS:
            return f"oracle takes a model of up to {MOST_PARAMETERS:,} parameters. Use a smaller flavour"
        if not records.built.architecture:
            return records.built.unlike_transformers
    return controlled.obstacle(trial)


def _judge(launches: Controlled) -> Verdict:
    trial, ours, architecture = launches.trial, launches.ours(), launches.own.built.architecture
    assert architecture
    require_transformers(trial)
    if not any(entry.kind == "gradient" for rank in ours.ranks for entry in rank.the(Tensors).index):
        return Verdict("oracle", "not_run", "the optimizer consumes gradients during the backward pass")

    @functools.cache
    def theirs(**changed: Any) -> Records:
        label = launches.label("transformers", changed)
        folder = trial.folder_for(label)
        question = Oracle(
            architecture, str(ours.folder), len(ours.ranks), launches.following(**changed), str(folder)
        )
        if (trouble := trial.ask(question, Trouble)) != Trouble():
            raise _Unlike(trouble)
        return read_records(label, folder, 1)

    try:
        other = theirs()
    except _Unlike as unlike:
        if unlike.trouble.problem:
            return Verdict("oracle", "failed", unlike.trouble.problem)
        return Verdict("oracle", "not_run", f"transformers' model has no {unlike.trouble.foreign}")
    twin = theirs(nudge=launches.precision.epsilon)
    found = compare(ours, other, measure_noise(twin, other, launches.precision, (LOGITS, "loss", "gradient")))
    notes = (
        []
        if any(one.kind == LOGITS for one in found.differences)
        else ["the logits could not be seen, and count only through the loss"]
    )
    against = f"transformers' {architecture.family}"
    return launches.verdict(found, Sides("oracle", against, launches.ours, theirs), notes)


def _exports(trial: Trial) -> bool:
    """An export is right only if transformers' model is the one that was trained."""
    return any(records.run.exports for records in trial.runs)


CHECK = Check("oracle", lambda trial: each_computation(trial, _judge), (), obstacle, _exports)
