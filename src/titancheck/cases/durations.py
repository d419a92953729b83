"""How long cases took, so that the longest start first and shards come out even."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from titancheck.cases.definition import OverrideDefinitions
from titancheck.errors import UsageError
from titancheck.files import read_text, write_own

FORMAT = 1
_SIGNATURE = '"titancheck": "durations"'


def durations_beside(cases_file: Path) -> Path:
    """The file that shards are split by. It is committed, so that every machine reads the same."""
    return cases_file.with_suffix(".durations.json")


def load_durations(path: Path) -> dict[str, float]:
    """Seconds by case name; none if there is no file."""
    if not path.exists():
        return {}
    fix = "Delete it, and record it again with --save-durations."
    try:
        stored = json.loads(read_text(path))
        if stored["format"] != FORMAT:
            raise UsageError(f"{path} has format {stored['format']}, and this version reads {FORMAT}. {fix}")
        durations = {name: float(seconds) for name, seconds in stored["seconds"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a file of durations. {fix}") from None
    for name, seconds in durations.items():
        if not 0 <= seconds < math.inf:
            raise UsageError(f"{path}: '{name}' cannot have taken {seconds} seconds. {fix}")
    return durations


def save_durations(path: Path, durations: Mapping[str, float]) -> None:
    """Record these, and keep what the file says of other cases."""
    merged = {**load_durations(path), **durations}
    seconds = {name: round(merged[name], 1) for name in sorted(merged)}
    stored = {"titancheck": "durations", "format": FORMAT, "seconds": seconds}
    write_own(path, json.dumps(stored, indent=1) + "\n", _SIGNATURE)


def expected_seconds(
    cases: Sequence[OverrideDefinitions], durations: Mapping[str, float]
) -> dict[str, float]:
    """Each case's recorded time. One without is guessed from its runs and checks, at the others' rate."""
    work = {case.test_name: max(1, len(case.override_args) * len(case.checks)) for case in cases}
    rates = [durations[name] / work[name] for name in work if name in durations]
    rate = statistics.median(rates) if rates else 1.0
    return {name: durations.get(name, rate * work[name]) for name in work}
