"""A baseline on disk: JSON with a step a line, so that a change diffs well."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError
from titancheck.files import read_text, write_own

FORMAT = 1
KIND = "titancheck baseline"
_FIELDS = {
    "environment": dict,
    "tolerance": float,
    "step_seconds": float,
    "peak_megabytes": int,
    "steps": list,
}
_ROW = {"run", "step", "loss", "grad_norm"}


def save(path: Path, baseline: Mapping[str, Any]) -> None:
    head = {"kind": KIND, "format": FORMAT, **{name: baseline[name] for name in _FIELDS if name != "steps"}}
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}," for name, value in head.items()]
    rows = ",\n".join(f"    {json.dumps(row)}" for row in baseline["steps"])
    write_own(path, "\n".join(["{", *lines, '  "steps": [', rows, "  ]", "}", ""]), KIND)


def load(path: Path) -> dict[str, Any]:
    again = "Restore it, or run 'titancheck baseline record'."
    try:
        baseline = json.loads(read_text(path))
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}. {again}") from None
    if not isinstance(baseline, dict) or baseline.get("kind") != KIND:
        raise UsageError(f"{path} is not a baseline. Move it out of that folder.")
    if baseline.get("format") != FORMAT:
        raise UsageError(
            f"{path} has format {baseline.get('format')}, and this release reads {FORMAT}. "
            "Upgrade titancheck."
        )
    for name, kind in _FIELDS.items():
        if not isinstance(baseline.get(name), (kind, int) if kind is float else kind):
            raise UsageError(f"{path}: '{name}' is missing or damaged. {again}")
    if not all(map(_is_row, baseline["steps"])):
        raise UsageError(f"{path}: a step is damaged. {again}")
    return baseline


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and all(isinstance(row.get(key, ""), int | float | None) for key in _ROW)
