"""results.json: writing it, and reading what this or an earlier release wrote."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from titancheck import __version__
from titancheck.files import write_own
from titancheck.report.clean import clean_case
from titancheck.report.model import CaseResult, Results
from titancheck.strict import adapter, format_up_to, from_json

FORMAT = 1
FILE_NAME = "results.json"
SIGNATURE = '"generator": "titancheck'


@dataclass(frozen=True, kw_only=True)
class _File(Results):
    """Unknown keys are ignored, so a later release can add some within one format."""

    format: Annotated[int, format_up_to(FORMAT)]
    suite: str = ""
    cases: tuple[CaseResult, ...] = field()  # with no default


def save(results: Results, folder: Path) -> None:
    """Write `folder`/results.json atomically, a line a case. `results` must be clean."""
    content = {"format": FORMAT, "generator": f"titancheck {__version__}", **_plain(results)}
    cases = ",\n".join(f"  {json.dumps(case)}" for case in content.pop("cases"))
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in content.items()]
    write_own(folder / FILE_NAME, "\n".join(["{", *lines, ' "cases": [', cases, " ]", "}\n"]), SIGNATURE)


def load(folder: Path) -> Results:
    stored = from_json(_File, folder / FILE_NAME, "Run the suite again.")
    results = Results(**{name: value for name, value in vars(stored).items() if name != "format"})
    return replace(results, suite=results.suite or folder.absolute().name)


def case_to_json(case: CaseResult) -> dict[str, Any]:
    """Plain, clean data. Numbers that are not finite become "NaN", "Infinity" or "-Infinity"."""
    return dict(_plain(Results("", cases=(clean_case(case),)))["cases"][0])


def case_from_json(obj: Mapping[str, Any]) -> CaseResult:
    case: CaseResult = adapter(CaseResult).validate_json(json.dumps(obj), strict=True)
    return case


def _plain(results: Results) -> dict[str, Any]:
    plain = adapter(Results).dump_python(results, by_alias=True, warnings=False)
    return dict(json.loads(json.dumps(plain), parse_constant=str))
