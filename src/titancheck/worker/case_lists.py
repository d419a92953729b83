"""Which functions of a cases file build its lists."""

import re
from collections.abc import Callable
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
