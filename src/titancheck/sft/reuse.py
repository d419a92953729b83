"""A stage that passed leaves a receipt, and is not run again while its inputs and its files are the same."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError
from titancheck.files import write_atomic
from titancheck.plan.fingerprint import digest_value, file_digests
from titancheck.report.gate import PASSED
from titancheck.report.model import CaseResult
from titancheck.report.store import case_from_json, case_to_json

RECEIPT = "receipt.json"
FORMAT = 1
REUSED = "reused from an earlier run, whose inputs were the same"


@dataclass(frozen=True)
class Outcome:
    result: CaseResult
    run: str = ""  # names the run that made the files; it is an input of whatever reads them
    reused: bool = False


def reuse_or_run(folder: Path, inputs: Any, work: Callable[[], CaseResult], reuse: bool = True) -> Outcome:
    """`work` starts by clearing `folder`, and the old receipt with it."""
    key = digest_value(inputs)
    if reuse and (earlier := _earlier(folder, key)):
        return earlier
    outcome = Outcome(work(), uuid.uuid4().hex)
    if outcome.result.status in PASSED:
        receipt = {"format": FORMAT, "key": key, "run": outcome.run, "files": _files(folder)}
        write_atomic(folder / RECEIPT, json.dumps({**receipt, "result": case_to_json(outcome.result)}))
    return outcome


def _earlier(folder: Path, key: str) -> Outcome | None:
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        if (receipt["format"], receipt["key"]) != (FORMAT, key):
            return None
        if not receipt["files"].items() <= _files(folder).items():
            return None
        result, run = case_from_json(receipt["result"]), receipt["run"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UsageError):
        return None  # a missing or damaged receipt costs only a rerun
    checks = tuple(replace(check, notes=(*check.notes, REUSED)) for check in result.checks)
    return Outcome(replace(result, checks=checks, spans=()), run, reused=True)


def _files(folder: Path) -> dict[str, str]:
    found = file_digests(folder)
    return {name: digest for name, digest in found.items() if name != RECEIPT and not name.endswith(".log")}
