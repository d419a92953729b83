"""A baseline on disk: JSON with a step a line, so that a change diffs well."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from titancheck.checks.noise import BFLOAT16
from titancheck.files import write_own
from titancheck.strict import Strict, format_up_to, from_json

FORMAT = 2
KIND = "titancheck baseline"


class _Row(Strict):
    run: int
    step: int
    loss: float | None
    grad_norm: float


class _File(Strict):
    kind: Literal["titancheck baseline"]
    format: Annotated[int, format_up_to(FORMAT)]
    environment: dict[str, str]
    tolerance: float = Field(ge=0, le=BFLOAT16.ceiling)
    step_seconds: float = Field(gt=0)
    peak_megabytes: int = Field(ge=0)
    counts: dict[str, dict[str, float]] = {}  # noqa: RUF012 (of `cost`; format 1 has none)
    steps: list[_Row] = Field(min_length=1)


def save(path: Path, baseline: Mapping[str, Any]) -> None:
    content = _File(**{**baseline, "kind": KIND, "format": FORMAT}).model_dump()
    rows = ",\n".join(f"    {json.dumps(row)}" for row in content.pop("steps"))
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}," for name, value in content.items()]
    write_own(path, "\n".join(["{", *lines, '  "steps": [', rows, "  ]", "}", ""]), KIND)


def load(path: Path) -> dict[str, Any]:
    return from_json(_File, path, "Restore it, or run 'titancheck baseline record'.").model_dump()
