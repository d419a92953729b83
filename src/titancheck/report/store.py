"""results.json: writing it, and reading what this or an earlier release wrote."""

import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from titancheck import __version__
from titancheck.errors import UsageError
from titancheck.files import read_text, write_own
from titancheck.report.memo import once_per_case
from titancheck.report.model import STATUSES, CaseResult, Results

FORMAT = 1
FILE_NAME = "results.json"
SIGNATURE = '"generator": "titancheck'
_JSON_NAMES = {"kind": "class"}  # a keyword cannot name a field


def save(results: Results, folder: Path) -> None:
    """Write `folder`/results.json atomically, a line a case."""
    head = {"format": FORMAT, "generator": f"titancheck {__version__}", **_encode(replace(results, cases=()))}
    lines = [f" {_dump(key)}: {_dump(value)}," for key, value in head.items() if key != "cases"]
    cases = ",\n".join(map(_case_line, results.cases))
    write_own(folder / FILE_NAME, "\n".join(["{", *lines, ' "cases": [', cases, " ]", "}\n"]), SIGNATURE)


def load(folder: Path) -> Results:
    path = folder / FILE_NAME
    try:
        content = json.loads(read_text(path))
        version = content.get("format") if isinstance(content, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it names no format")
        if version > FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this titancheck reads up to {FORMAT}. Upgrade titancheck."
            )
        if "cases" not in content:
            raise ValueError("it has no 'cases'")
        return _decode(Results, {"suite": folder.absolute().name, **content}, "results")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or not titancheck's: {error}. Run the suite again.") from None


def case_to_json(case: CaseResult) -> dict[str, Any]:
    """Plain data that is strict JSON: numbers that are not finite become "NaN", "Infinity" or "-Infinity"."""
    return _encode(case)


def case_from_json(obj: Mapping[str, Any]) -> CaseResult:
    return _decode(CaseResult, obj, "case")


@once_per_case
def _case_line(case: CaseResult) -> str:
    return f"  {_dump(case_to_json(case))}"


def _dump(value: Any) -> str:
    return json.dumps(value, allow_nan=False)


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _encode(item) for key, item in value.items()}
    if is_dataclass(value):
        return {_JSON_NAMES.get(f.name, f.name): _encode(getattr(value, f.name)) for f in fields(value)}
    return _encode(value.tolist()) if hasattr(value, "tolist") else str(value)  # numpy values; paths


def _decode(wanted: Any, value: Any, where: str) -> Any:
    origin, parts = get_origin(wanted), get_args(wanted)
    if origin is UnionType:
        return None if value is None else _decode(parts[0], value, where)
    if origin is tuple and isinstance(value, list | tuple):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(_decode(kinds[i], item, f"{where}[{i}]") for i, item in enumerate(value))
    elif origin is Mapping and isinstance(value, Mapping):
        return dict(value)
    elif is_dataclass(wanted) and isinstance(value, Mapping):
        return _decode_record(wanted, value, where)
    elif wanted is float and isinstance(value, int | float | str):
        return float(value)
    elif origin is None and isinstance(value, wanted):
        return value
    raise ValueError(f"{where} cannot be {value!r:.60}")


def _decode_record(wanted: Any, value: Mapping[str, Any], where: str) -> Any:
    """Unknown keys are ignored, so a later release can add some within one format."""
    found = {}
    for field in fields(wanted):
        key = _JSON_NAMES.get(field.name, field.name)
        if key in value:
            found[field.name] = _decode(field.type, value[key], f"{where}.{key}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f"{where} has no '{key}'")
    if found.get("status", "passed") not in STATUSES:
        raise ValueError(f"{where} has the unknown status {found['status']!r:.60}")
    return wanted(**found)
