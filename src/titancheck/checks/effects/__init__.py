"""What the config asks for happened in the case's own run."""

from titancheck.checks import controlled
from titancheck.checks.effects import model, steps, types
from titancheck.checks.findings import Findings
from titancheck.checks.trial import Check, Trial, always, is_asked_for, needs_steps, trained, worst
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Declared, Start, Update


def find(records: Records) -> Findings:
    found = Findings()
    if converters := records.built.converters:
        idle = [name for name, changed in converters.items() if not changed]
        found.expect(
            not idle, "each converter changed the model", f"{some(idle)} replaced nothing in this model"
        )
    if records.run.loads_weights and not records.ranks[0].the(Start).step:
        _loading(records, found)
    types.judge(records, found)
    model.split_sequence(records, found)
    steps.judge(records, found)
    return found


def _loading(records: Records, found: Findings) -> None:
    declared = [rank.the(Declared) for rank in records.ranks]
    left = list(dict.fromkeys(name for one in declared for name in one.not_loaded))
    redrawn = list(dict.fromkeys(name for one in declared for name in one.changed_after_loading))
    frozen = {name for one in declared for name in one.frozen}
    if redrawn:
        found.fail(f"{len(redrawn)} parameters changed between loading and the first step: {some(redrawn)}")
    elif left and frozen and not frozen.intersection(left):  # an adapter such as LoRA's is new
        found.right.append(f"the frozen weights were loaded, and not {some(left)}")
    else:
        flaw = f"the config names initial weights, and {len(left)} parameters were drawn afresh: {some(left)}"
        found.expect(not left, "the initial weights were loaded", flaw)


def _judge_run(trial: Trial, run: int) -> Verdict:
    records = trial.runs[run]
    found = find(records)
    # A small model's own gradients may never reach max_norm. Those of parity's steps are larger.
    clipped = steps.clipping(records, found)
    routes = any(rank.the(Update).routed for rank in records.ranks)
    if (not clipped or routes or records.run.converters) and not controlled.obstacle(trial):
        launches = controlled.Controlled(trial, run)
        if is_asked_for(trial, "effects") or not launches.is_own_reference:
            if not clipped:
                steps.clipping(launches.ours(), found)
            if routes:
                model.reach_experts(launches.ours(), found)
            if records.run.converters:
                model.keep_epsilons(records, launches.reference(), found)
    return found.verdict("effects", trial.defects(run))


def judge(trial: Trial) -> Verdict:
    return worst([_judge_run(trial, run) for run in trained(trial)])


CHECK = Check("effects", judge, ["updates"], needs_steps, always)
