"""Reads the real torch-npu as a specification. It is never imported, so no CANN is needed."""

import ast
import contextlib
import math
import os
import re
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

from titancheck.worker.npu import schema

KERNELS = "op_plugin/meta/_meta_registrations.py"
DOCS = "_op_plugin_docs.py"


def find():
    return schema.find(Path(__file__).parents[3])


def docs(root):
    found = {}
    for node in ast.walk(_parse(root / DOCS)):
        match node:
            case ast.Call(args=[ast.Constant(str(name)), ast.Constant(str(text))]):
                found[name] = found.get(name, "") + text
    return found


def meta_kernels(root):
    """The wheel's own shape functions, by operator, run with its constants but without its imports."""
    types = {
        "int4": 285,
        "hifloat8": 290,
        "float8_e8m0fnu": 293,
        "float4_e2m1fn_x2": 296,
        "float4_e1m2fn_x2": 297,
    }
    scope = {"torch": torch, "math": math, "os": os, "warnings": MagicMock(), "ErrCode": MagicMock()}
    scope |= {
        "ops_error": lambda code: "",
        "get_soc_version": lambda: 0,
        "torch_npu": SimpleNamespace(**types),
    }
    kernels = {}
    for node in _parse(root / KERNELS).body:
        if isinstance(node, ast.Assign):
            with contextlib.suppress(NameError):  # those that register a library
                exec(compile(ast.Module([node], []), KERNELS, "exec"), scope)
        elif isinstance(node, ast.FunctionDef):
            marks, node.decorator_list = "".join(map(ast.unparse, node.decorator_list)), []
            exec(compile(ast.Module([node], []), KERNELS, "exec"), scope)
            kernels |= dict.fromkeys(re.findall(r"impl\(m, '(\w+)'\)", marks), scope[node.name])
    named = {number: name for name, number in types.items()}
    assert all(text == f"torch_npu.{named[n]}" for n, text in scope["TORCH_NPU_DTYPE_TO_STRING_MAP"].items())
    return kernels, scope["TORCH_DTYPE_MAP"]


def _parse(path):
    with warnings.catch_warnings(action="ignore"):  # its strings hold LaTeX with bare backslashes
        return ast.parse(path.read_text("utf-8"))
