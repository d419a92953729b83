"""How long cases took, so that the longest start first and shards come out even."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import NonNegativeFloat

from titancheck.cases.definition import OverrideDefinitions
from titancheck.files import write_own
from titancheck.strict import Strict, format_up_to, from_json

FORMAT = 1
_SIGNATURE = '"titancheck": "durations"'


class _File(Strict):
    titancheck: Literal["durations"] = "durations"
    format: Annotated[int, format_up_to(FORMAT)]
    seconds: dict[str, NonNegativeFloat]


def durations_beside(cases_file: Path) -> Path:
    """The file that shards are split by. It is committed, so that every machine reads the same."""
    return cases_file.with_suffix(".durations.json")


def load_durations(path: Path) -> dict[str, float]:
    """Seconds by case name; none if there is no file."""
    if not path.exists():
        return {}
    return from_json(_File, path, "Delete it, and record it again with --save-durations.").seconds


def save_durations(path: Path, durations: Mapping[str, float]) -> None:
    """Record these, and keep what the file says of other cases."""
    merged = {**load_durations(path), **durations}
    seconds = {name: round(merged[name], 1) for name in sorted(merged)}
    write_own(
        path, json.dumps(_File(format=FORMAT, seconds=seconds).model_dump(), indent=1) + "\n", _SIGNATURE
    )


def expected_seconds(
    cases: Sequence[OverrideDefinitions], durations: Mapping[str, float]
) -> dict[str, float]:
    """Each case's recorded time. One without is guessed from its runs and checks, at the others' rate."""
    work = {case.test_name: max(1, len(case.override_args) * len(case.checks)) for case in cases}
    rates = [durations[name] / work[name] for name in work if name in durations]
    rate = statistics.median(rates) if rates else 1.0
    return {name: durations.get(name, rate * work[name]) for name in work}
