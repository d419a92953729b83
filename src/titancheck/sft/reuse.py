"""A stage that passed leaves a receipt, and is not run again while its inputs and its files are the same."""

import json
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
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


@dataclass(frozen=True)
class Outcome:
    result: CaseResult
    run: str = ""  # names the run that made the files; it is an input of whatever reads them
    reused: bool = False


def reuse_or_run(
    folder: Path,
    now: Fingerprint,
    work: Callable[[], CaseResult],
    reuse: bool = True,
    complete: Callable[[Fingerprint], Fingerprint] = lambda same: same,
) -> Outcome:
    """`work` starts by clearing `folder`, and the old receipt with it. `complete` adds what it loaded."""
    if reuse and (earlier := _earlier(folder, now)):
        return earlier
    outcome = Outcome(work(), uuid.uuid4().hex)
    if outcome.result.status in PASSED:
        inputs = asdict(complete(now))
        receipt = {"format": FORMAT, "inputs": inputs, "run": outcome.run, "files": _files(folder)}
        write_atomic(folder / RECEIPT, json.dumps({**receipt, "result": case_to_json(outcome.result)}))
    return outcome


def _earlier(folder: Path, now: Fingerprint) -> Outcome | None:
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        if receipt["format"] != FORMAT or Fingerprint(**receipt["inputs"]).difference(now, Path.cwd()):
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
