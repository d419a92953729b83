"""Why a case failed: from its records where they know, else from its log."""

import re
from pathlib import Path

from titancheck.checks.completes import find_flaw
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.runner.causes import RECORDED, mismatched_collective, recorded_cause
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.engine import diagnose_file
from titancheck.triage.hangs import diagnose_hang
from titancheck.triage.signatures import Signatures
from titancheck.worker.protocol import Error, Exit

_WRONG = {
    "parity": (
        "numerics",
        "Start at the module or parameters named, in the code that only this layout or converter runs.",
    ),
    "replicas": (
        "numerics",
        "Look for a missing reduction, a seed that differs by rank, or a tie that a wrapper cut.",
    ),
    "oracle": ("numerics", "Read the module named against transformers' code for the same model."),
    "metrics": ("code", "Look at where that number is counted, and at the ranks over which it is reduced."),
    "effects": ("config", "Follow that setting to the code that should act on it, or take it out."),
    "init": ("numerics", "Look at the seed of each rank, and at what initialises the parameters named."),
    "data": ("data", "Check the rank and workers that the data loader is given, and how it packs documents."),
    "resume": ("checkpoint", "Check that what is named is in the checkpoint, and that loading restores it."),
    "export": ("checkpoint", "Check the model's state-dict adapter against its transformers implementation."),
    "unchanged": ("numerics", "If the change is meant, name its case, place or parameters with --accept."),
    "upgrade": (
        "checkpoint",
        "Keep loading the old names and state, or declare the break with --accept upgrade.",
    ),
    "cost": ("code", "Look at what the module named now does. If that is meant, pass --accept cost."),
    "baseline": (
        "numerics",
        "If the change is meant, run 'titancheck baseline record' and commit the new file.",
    ),
}
_NOT_FINITE = "Rerun with torch.autograd.set_detect_anomaly(True) to find the first operator that gives it."
_BLANK = (
    "Set them in the model's init_weights, or load them. titancheck fills new tensors with NaN; "
    "without it they hold whatever was in memory."
)
_SHORT = (
    "The trainer did less than its config asks, with no error. Look for an early exit, "
    "spent data, or a zero learning rate."
)


_NATIVE_CRASH = re.compile(
    rb"Fatal Python error|\bSIG(ABRT|SEGV|BUS|ILL|FPE)\b|Segmentation fault|segmentation fault"
    rb"|killed by signal: (Abort|Segm|Bus|Illegal|Floating)"
)


_WRONG_SIZE = re.compile(rb"op\.preamble\.length <= op\.nbytes|Received data size doesn't match")


def crashed_natively(log: Path) -> bool:
    """Such a crash comes and goes too, but it is a bug, whatever else the log shows."""
    return bool(_NATIVE_CRASH.search(log.read_bytes()))


def stack_dumps(records: Records) -> dict[int, str]:
    """Of the ranks that had not exited when the launch was stopped."""
    files = {rank.rank: records.folder / f"rank{rank.rank}.stack" for rank in records.ranks}
    dumps = {rank: file.read_text(errors="replace") if file.exists() else "" for rank, file in files.items()}
    return {rank: dump for rank, dump in dumps.items() if dump or not records.ranks[rank].last(Exit)}


def diagnose_launch(records: Records, log: Path, signatures: Signatures) -> Diagnosis:
    flaw = find_flaw(records)
    assert flaw
    if flaw.kind == "numerics":
        return Diagnosis("numerics", flaw.text, _NOT_FINITE, flaw.rank)
    if flaw.kind == "blank":
        return Diagnosis("numerics", flaw.text, _BLANK, flaw.rank)
    if cause := recorded_cause(records):
        return cause
    if flaw.kind == "short":
        return Diagnosis("code", flaw.text, _SHORT, flaw.rank)
    raised = any(rank.last(Error) for rank in records.ranks)
    if records.stopped and not raised:
        return diagnose_hang(stack_dumps(records), records.stopped)
    found = diagnose_file(log, signatures)
    if found.kind == "communication" and "imed out" in flaw.text:
        # The rank that timed out is the victim. The one that never came was stopped where it stood.
        silent = {
            rank: dump for rank, dump in stack_dumps(records).items() if not records.ranks[rank].last(Error)
        }
        victim = '\nThread 0x0\n  File "/torch/distributed/", line 0 in a collective\n'
        hang = diagnose_hang({**silent, flaw.rank or 0: victim}, f"rank {flaw.rank} timed out")
        if hang.rank is not None:
            return hang
    if found.failed:
        return found
    return Diagnosis(
        "unknown", flaw.text, "The log names no cause. Read the end of each rank's log.", flaw.rank
    )


def may_be_a_mismatch(records: Records, diagnosis: Diagnosis) -> bool:
    """gloo aborts on a message of the wrong size. Other mismatches leave every rank waiting."""
    if diagnosis.signature == RECORDED:
        return False
    logs = (log.read_bytes() for log in records.folder.glob("rank*.log"))
    all_wait = diagnosis.kind == "communication" and (diagnosis.rank is None or diagnosis.signature != "hang")
    return any(map(_WRONG_SIZE.search, logs)) or (all_wait and not diagnosis.transient)


def diagnose_mismatch(compared: Records, signatures: Signatures) -> Diagnosis | None:
    """From a launch in which torch compared each collective between the ranks."""
    for rank in compared.ranks:
        if (error := rank.last(Error)) and (cause := mismatched_collective(error.text)):
            chain = diagnose_file(compared.folder / f"rank{rank.rank}.log", signatures).chain
            advice = "Make every rank call the same collectives in one order, with the same shapes and types."
            return Diagnosis("communication", cause, advice, rank.rank, chain=chain, signature=RECORDED)
    return None


def diagnose_verdict(verdict: Verdict) -> Diagnosis:
    kind, advice = _WRONG.get(verdict.name, ("code", ""))
    return Diagnosis(kind, verdict.detail.partition("\n")[0], advice, signature=verdict.name)
