"""What must be equal across ranks, replicated or tied, is equal after each step."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from titancheck.checks import defects
from titancheck.checks.findings import unless_described
from titancheck.checks.trial import Check, Trial, always, needs_steps, trained, worst
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Checksums, State


def whole_checksums(records: Records, step: int, kind: Literal["weights", "optimizer"]) -> dict[str, int]:
    """Each tensor's checksum, which is the same under every layout."""
    return added_up(getattr(rank.by_step(State).get(step), kind, {}) for rank in records.ranks)


def added_up(by_rank: Iterable[Checksums]) -> dict[str, int]:
    shards: dict[str, dict[str, int]] = defaultdict(dict)
    for checksums in by_rank:
        for name, (key, checksum) in checksums.items():
            shards[name].setdefault(key, checksum)
    return {name: sum(parts.values()) % 2**64 for name, parts in shards.items()}


def compare(records: Records, excused: str | None = None) -> Verdict:
    """Tensors that match the pattern `excused` are left out."""
    compared: set[str] = set()
    steps = sorted(records.ranks[0].by_step(State))
    for step in steps:
        when = "before the first step" if step == steps[0] else f"after step {step}"
        copies: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
        for rank in records.ranks:
            for name, (key, checksum) in rank.by_step(State)[step].weights.items():
                if not (excused and re.search(excused, name)):
                    copies[name, key][rank.rank] = checksum
        compared.update(name for (name, _), held in copies.items() if len(held) > 1)
        if apart := {name: held for (name, _), held in copies.items() if len(set(held.values())) > 1}:
            (first, checksum), *others = next(iter(apart.values())).items()
            other = next(rank for rank, theirs in others if theirs != checksum)
            detail = (
                f"{len(apart)} replicated tensors differ between ranks {first} and {other} {when}: "
                f"{some(list(apart))}"
            )
            return Verdict("replicas", "failed", detail, step)
        whole = whole_checksums(records, step, "weights")
        for group in records.built.tied:
            compared.update(group)
            if len({whole.get(name) for name in group}) > 1:
                return Verdict(
                    "replicas", "failed", f"the tied weights {' and '.join(group)} differ {when}", step
                )
    if not compared:
        return Verdict("replicas", "not_run", "this layout replicates nothing, and the model ties nothing")
    return Verdict(
        "replicas", "passed", f"{len(compared)} replicated or tied tensors stay equal, bit for bit"
    )


def _judge_run(trial: Trial, run: int) -> Verdict:
    verdict = unless_described(compare(trial.runs[run]), trial.defects(run))
    listed = defects.with_signature(trial.defects(run), "wrong_gradients")
    if verdict.status == "failed" and listed:
        return defects.excused(verdict, compare(trial.runs[run], defects.drift_pattern(listed)), listed)
    return verdict


def judge(trial: Trial) -> Verdict:
    return worst([_judge_run(trial, run) for run in trained(trial)])


CHECK = Check("replicas", judge, ["state"], needs_steps, always)
