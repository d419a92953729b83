"""The operators that a project's plugin adds to the emulation."""

import functools
import inspect
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import schema
from .rules import operator


def load(files: list[str]) -> None:
    """Each function there whose name is like an operator's. One of titancheck's own yields to it."""
    known = schema.schemas(schema.find(Path.cwd()))
    for file in files:
        found = {
            name: one
            for name, one in runpy.run_path(file).items()
            if inspect.isfunction(one) and (name in known or name.lstrip("_").startswith("npu_"))
        }
        if not found:
            raise schema.UnlikeTheSchema(f"{file} has no function with the name of an operator of torch-npu")
        for name, function in found.items():
            function.__name__ = name
            operator(_counting_results(function, schema.hold(function, known)))


def _counting_results(function: Callable[..., Any], due: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        count = len(result) if isinstance(result, tuple) else int(result is not None)
        if count != due:
            raise schema.UnlikeTheSchema(f"{function.__name__} must give {due} results, not {count}")
        return result

    return checked
