"""Conditions on the stack's source. They tie a rule or a known defect to the code that causes it."""

import ast
import functools
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Code:
    files: str  # a glob from the package's name down; {model} stands for the model's name
    has: str = ""  # a regular expression that one of the files must match
    lacks: str = ""  # one that none of them may match


def holds(conditions: Iterable[Code], sources: Sequence[Path], model: str = "*") -> bool:
    for code in conditions:
        package, _, pattern = code.files.replace("{model}", model).partition("/")
        files = [file for source in sources if source.name == package for file in source.glob(pattern)]
        texts = [_without_comments(file.read_bytes()) for file in files]
        if code.has and not any(re.search(code.has, text) for text in texts):
            return False
        if code.lacks and any(re.search(code.lacks, text) for text in texts):
            return False
    return True


@functools.lru_cache(maxsize=256)
def _without_comments(source: bytes) -> str:
    """As Python prints it, so that a fork's formatting does not count."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):
        return source.decode(errors="replace")
