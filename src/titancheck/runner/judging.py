"""Runs one attempt's launches and checks, and sums them up as a result."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from titancheck.checks import completes, defects
from titancheck.checks.trial import Blocked, Check, LaunchFailed, is_asked_for, worst
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.launch.locks import Cancelled
from titancheck.launch.records import Records
from titancheck.plan.preflight import Problem, Review
from titancheck.report.model import CaseResult, Evidence
from titancheck.runner import check_errors
from titancheck.runner.causes import RECORDED
from titancheck.runner.diagnose import (
    crashed_natively,
    diagnose_launch,
    diagnose_mismatch,
    diagnose_verdict,
    may_be_a_mismatch,
    stack_dumps,
)
from titancheck.runner.repro import write_replay
from titancheck.runner.trial import CaseTrial, require_probes
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.signatures import Signatures
from titancheck.worker.protocol import Built, Exit

_KNOWN_DEFECT = "This is the stack's fault, not the config's. Use another layout, or a release that fixes it."
_BLOCKED = "The check judged nothing. Name the other checks to go on without it."


def judge(
    trial: CaseTrial, checks: Sequence[Check], reviews: Sequence[Review], signatures: Callable[[], Signatures]
) -> CaseResult:
    trial.run_own({probe for check in checks for probe in check.probes}, [one.in_force for one in reviews])
    first = completes.judge(trial.runs, trial.plan.case.expected_steps)
    diagnoses = []
    if completes.find_flaw(trial.runs[-1]):
        diagnoses.append(_explain_launch(trial, trial.runs[-1], signatures))
        first = _cause_first(first, diagnoses[0])
    elif first.status == "failed":
        diagnoses.append(Diagnosis("code", first.detail, "Look at what the run loaded, and at its steps."))
    verdicts = [_allowing_for_defects(trial, first)]
    for check in checks:
        if first.status == "failed":
            if is_asked_for(trial, check.name):
                verdicts.append(Verdict(check.name, "not_run", "the case did not complete"))
            continue
        asked_before = len(trial.replays)
        if not (outcome := _outcome(check, trial, signatures)):
            continue
        verdict, diagnosis = outcome
        if verdict.status == "failed":
            if not diagnoses:
                _write_replay(trial, verdict, asked_before)
            diagnoses.append(diagnosis or diagnose_verdict(verdict))
        verdicts.append(verdict)
    for verdict in verdicts:
        trial.say(f"{verdict.name} {verdict.status}: {verdict.detail}")
    status, reason = worst(verdicts).status, ""
    if status == "known_defect":
        reason = worst(verdicts).detail.rpartition("\n")[2].removeprefix("known defect ")
        if trial.mode.startswith("verify"):
            verdicts = [
                replace(one, status="failed") if _fails_verify(trial, one) else one for one in verdicts
            ]
            status = worst(verdicts).status
    triage = None
    if status == "failed":
        triage = diagnoses[0] if diagnoses else diagnose_verdict(worst(verdicts))
        if reason:
            triage = replace(triage, advice=_KNOWN_DEFECT)
        # One wrong number anywhere makes a retry pointless.
        transient = bool(diagnoses) and all(one.transient for one in diagnoses)
        triage = replace(triage, transient=transient and not crashed_natively(trial.log))
    return CaseResult(
        trial.plan.name,
        status,
        checks=tuple(verdicts),
        triage=triage,
        reason="" if triage else reason,
        launcher=trial.launcher,
        spans=tuple(trial.spans),
        evidence=_evidence(trial),
        warnings=_warnings(trial, reviews),
    )


def _warnings(trial: CaseTrial, reviews: Sequence[Review]) -> tuple[str, ...]:
    found = [warning for review in reviews for warning in review.warnings]
    for review, records in zip(reviews, trial.runs, strict=False):  # the runs end at one that fails
        for key, where in review.in_force.items():
            if all((ending := rank.last(Exit)) and key in ending.unread for rank in records.ranks):
                message = (
                    f"{key} = {json.dumps(records.config[key])} had no effect: the trainer never read it."
                )
                found.append(Problem("warning", where, message))
    # Without the case's own name, so that cases with the same warning are shown together.
    return tuple(dict.fromkeys(str(one).removeprefix(f"case '{trial.plan.name}': ") for one in found))


def _outcome(
    check: Check, trial: CaseTrial, signatures: Callable[[], Signatures]
) -> tuple[Verdict, Diagnosis | None] | None:
    """None for a check that this case does not get."""
    try:
        if not (is_asked_for(trial, check.name) or (check.by_default and check.by_default(trial))):
            return None
        verdict = check_errors.as_a_verdict(check, _apply(check, trial))
        if verdict.status == "not_run" and check.name in trial.plan.case.checks:
            raise UsageError(f"it judged nothing: {verdict.detail}. Take {check.name} out of the checks.")
        return verdict, None
    except LaunchFailed as failure:
        verdict = _known_crash(trial, Verdict(check.name, "failed", str(failure)), failure.records)
        if verdict.status != "failed":
            return verdict, None
        diagnosis = _explain_launch(trial, failure.records, signatures)
        return _cause_first(verdict, diagnosis), diagnosis
    except Blocked as error:
        verdict = Verdict(check.name, "failed", f"blocked: {error}")
        return verdict, Diagnosis("environment", str(error), _BLOCKED)
    except UsageError as error:
        return Verdict(check.name, "failed", str(error)), Diagnosis("environment", str(error), "")
    except BaseException as error:  # sys.exit and pytest.skip too
        stops_the_run = isinstance(error, Cancelled | KeyboardInterrupt)
        if stops_the_run or (isinstance(error, OSError) and check_errors.is_ours(check)):
            raise
        return check_errors.verdict_for(check, error)


def _write_replay(trial: CaseTrial, verdict: Verdict, asked_before: int) -> None:
    """Of the launch that the verdict compared, else of the last that its check asked for."""
    asked = trial.replays[asked_before:]
    compared = [one for one in asked if one.folder.name == verdict.data.get("sides", [""])[0]]
    if failing := compared or asked:
        launches = list({one.folder: one for one in trial.replays}.values())
        write_replay(trial.plan, verdict.name, launches[: launches.index(failing[-1]) + 1])


def _fails_verify(trial: CaseTrial, verdict: Verdict) -> bool:
    """The question there is whether this config trains correctly, unless checks were named."""
    if verdict.status != "known_defect":
        return False
    shown = [
        one for run in range(len(trial.runs)) for one in trial.defects(run) if str(one) in verdict.detail
    ]
    return trial.mode == "verify named" or not (shown and all(one.minor for one in shown))


def _apply(check: Check, trial: CaseTrial) -> Verdict:
    if obstacle := check.obstacle(trial):
        return Verdict(check.name, "not_run", obstacle)
    for records in trial.runs:
        require_probes(records, check.probes)
    return check.judge(trial)


def _allowing_for_defects(trial: CaseTrial, verdict: Verdict) -> Verdict:
    if completes.find_flaw(trial.runs[-1]):
        return _known_crash(trial, verdict, trial.runs[-1])
    for defect in trial.defects(len(trial.runs) - 1):
        if "error" in defect.signature and trial.mode == "suite" and not defect.code:
            return replace(verdict, status="failed", detail=defects.no_longer_shows(defect))
    return verdict


def _known_crash(trial: CaseTrial, verdict: Verdict, records: Records) -> Verdict:
    """A known defect may be a crash, with the error that its signature gives."""
    flaw = completes.find_flaw(records)
    for defect in trial.defects(len(trial.runs) - 1):
        if flaw and "error" in defect.signature and re.search(defect.signature["error"], flaw.text):
            return replace(verdict, status="known_defect", detail=f"{verdict.detail}\nknown defect {defect}")
    return verdict


def _cause_first(verdict: Verdict, diagnosis: Diagnosis) -> Verdict:
    if diagnosis.signature != RECORDED:
        return verdict
    symptom = verdict.detail.partition("\n")[0]
    return replace(verdict, detail=f"{diagnosis.cause}\nit showed as: {symptom}")


def _explain_launch(trial: CaseTrial, records: Records, signatures: Callable[[], Signatures]) -> Diagnosis:
    diagnosis = diagnose_launch(records, trial.log, signatures())
    if diagnosis.signature == "hang":
        trial.say(diagnosis.cause)
        for rank, dump in stack_dumps(records).items():
            trial.say(f"stack of rank {rank}:\n{dump or 'none'}")
    if may_be_a_mismatch(records, diagnosis) and (again := trial.check_collectives(records)):
        return diagnose_mismatch(again, signatures()) or diagnosis
    return diagnosis


def _evidence(trial: CaseTrial) -> Evidence:
    built = [records for records in trial.runs if records.ranks[0].last(Built)]
    emulated = {
        name
        for records in trial.launches
        for rank in records.ranks
        for ending in rank.all(Exit)
        for name in ending.emulated
    }
    converters = {
        name for one in built for name in one.run.converters if one.built.converters.get(name, True)
    }
    return Evidence(
        tuple(sorted(emulated)), tuple(sorted(converters)), tuple(dict.fromkeys(one.layout for one in built))
    )
