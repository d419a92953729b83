"""Writes cases as a file that people can run and commit."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from titancheck.cases.definition import OverrideDefinitions

_BY_POSITION = ("override_args", "test_descr", "test_name")


def cases_file(cases: Sequence[OverrideDefinitions], base: Path | None, signature: str) -> str:
    lines = [f'"""{signature}. Run it from the folder in which that ran."""', ""]
    lines += ["from pathlib import Path", ""] if base else []
    lines += ["from titancheck import OverrideDefinitions", ""]
    lines += [f"BASE_CONFIG = Path({os.path.relpath(base)!r}).absolute()", ""] if base else []
    lines += ["", "def generate_smoke_tests():", "    return ["]
    for case in cases:
        lines += (f"        {line}" for line in _lines(case))
    return "\n".join([*lines, "    ]", ""])


def _lines(case: OverrideDefinitions) -> list[str]:
    usual, (flags,) = OverrideDefinitions(), case.override_args
    named = (one.name for one in fields(case) if one.name not in _BY_POSITION)
    given = {name: getattr(case, name) for name in named}
    values = [repr(case.test_descr), repr(case.test_name)]
    values += [
        f"{name}={one!r}" for name, one in given.items() if name == "ngpu" or one != getattr(usual, name)
    ]
    run = ["    [", "        [", *(f"            {flag!r}," for flag in flags), "        ]", "    ],"]
    return ["OverrideDefinitions(", *run, *(f"    {value}," for value in values), "),"]
