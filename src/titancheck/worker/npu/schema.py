"""Holds an emulated operator to torch-npu's own schema. The wheel is only read, so no CANN is needed."""

import inspect
import os
import re
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch

VARIABLE = "TORCH_NPU_WHEEL_DIR"
_SCHEMAS = "csrc/aten/npu_native_functions_by_codegen.yaml"


class UnlikeTheSchema(TypeError):
    pass


def find(project: Path) -> Path:
    """The torch_npu folder that was named, else the project's unpacked wheel, else an installed one."""
    places = [Path(os.environ.get(VARIABLE) or project / "third_party/torch_npu_wheel") / "torch_npu"]
    if not os.environ.get(VARIABLE) and (installed := PathFinder.find_spec("torch_npu")):
        places += map(Path, installed.submodule_search_locations or ())
    for place in places:
        if (place / _SCHEMAS).is_file():
            return place
    raise FileNotFoundError(
        f"the torch-npu wheel is not unpacked at {places[0].parent}. "
        f"Unzip it anywhere, and set {VARIABLE} to the folder that holds torch_npu/"
    )


def schemas(root: Path) -> dict[str, str]:
    lines = re.findall(r"^[- ] func: (\w+)(\(.*)$", (root / _SCHEMAS).read_text("utf-8"), re.MULTILINE)
    return {name: name + rest for name, rest in lines}


def hold(function: Callable[..., Any], known: dict[str, str]) -> int:
    """Its arguments must have the schema's names, order and defaults. Returns how many results are due."""
    name, empty = function.__name__, inspect.Parameter.empty
    if name not in known:
        raise UnlikeTheSchema(f"torch-npu has no operator {name}. Give the function an operator's name")
    schema = torch._C.parse_schema(known[name])
    due = [
        (one.name, one.kwarg_only, one.default_value if one.has_default_value() else empty)
        for one in schema.arguments
    ]
    parameters = inspect.signature(function).parameters.values()
    if [(one.name, one.kind is one.KEYWORD_ONLY, one.default) for one in parameters] != due:
        raise UnlikeTheSchema(f"{name}{inspect.signature(function)} must take the arguments of {known[name]}")
    return len(schema.returns)
