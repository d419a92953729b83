"""A stage that passed leaves a receipt, and is not run again while its inputs and its files are the same."""

import json
import uuid
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.files import write_atomic
from titancheck.plan.fingerprint import Fingerprint, file_digests
from titancheck.report.gate import PASSED
from titancheck.report.model import CaseResult
from titancheck.report.store import case_from_json, case_to_json

RECEIPT = "receipt.json"
FORMAT = 2
REUSED = "reused from an earlier run, whose inputs were the same"


def reuse_or_run(
    folder: Path,
    now: Fingerprint,
    work: Callable[[], CaseResult],
    reuse: bool = True,
    complete: Callable[[Fingerprint], Fingerprint] = lambda same: same,
) -> CaseResult:
    """`work` starts by clearing `folder`, and the old receipt with it. `complete` adds what it loaded."""
    if reuse and (earlier := _earlier(folder, now)):
        return earlier
    result = work()
    if result.status in PASSED:
        inputs = asdict(complete(now))
        receipt = {"format": FORMAT, "inputs": inputs, "run": uuid.uuid4().hex, "files": _files(folder)}
        write_atomic(folder / RECEIPT, json.dumps({**receipt, "result": case_to_json(result)}))
    return result


def run_of(folder: Path) -> str:
    """Names the run that made the files of a stage that has passed. It is an input of whatever reads them."""
    return str(json.loads((folder / RECEIPT).read_bytes())["run"])


def _earlier(folder: Path, now: Fingerprint) -> CaseResult | None:
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        if receipt["format"] != FORMAT or Fingerprint(**receipt["inputs"]).difference(now, Path.cwd()):
            return None
        if not (receipt["run"] and receipt["files"].items() <= _files(folder).items()):
            return None
        result = case_from_json(receipt["result"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UsageError):
        return None  # a missing or damaged receipt costs only a rerun
    checks = tuple(replace(check, notes=(*check.notes, REUSED)) for check in result.checks)
    return replace(result, checks=checks, spans=())


def _files(folder: Path) -> dict[str, str]:
    found = file_digests(folder)
    return {
        name: one
        for name, one in found.items()
        if not name.endswith((RECEIPT, "result.json", ".log", ".lock"))
    }
