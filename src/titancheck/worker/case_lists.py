"""Which functions of a cases file build its lists, and what is wrong with them."""

import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_BUILDER = re.compile(r"generate_smoke_tests|build_(\w+_)?list")


def builders(names: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    """By the name of their suite. One that wraps the others stands for them all."""
    if isinstance(table := names.get("_TEST_SUITES_FUNCTION"), dict):
        return table
    found = {name: value for name, value in names.items() if _BUILDER.fullmatch(name) and callable(value)}
    if "generate_smoke_tests" in found:
        return {"smoke": found["generate_smoke_tests"]}
    return {re.sub(r"^build_|_?(tests?_)?list$", "", name): build for name, build in found.items()}


def is_a_list_of_cases(built: object) -> bool:
    return isinstance(built, list | tuple) and all(hasattr(case, "override_args") for case in built)


def error_at_line(file: Path, error: BaseException) -> str:
    """With the last line of `file` that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(file)]
    line = lines[-1] if lines else getattr(error, "lineno", None) or 1
    return f"{file}:{line}: {type(error).__name__}: {error}"
