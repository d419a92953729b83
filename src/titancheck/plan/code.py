"""Conditions on the stack's source. They tie a rule or a known defect to the code that causes it."""

import ast
import functools
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from titancheck.plan import syntax
from titancheck.strict import Name, Strict


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"That is no regular expression: {error}.") from None


Pattern = Annotated[str, AfterValidator(_pattern)]


class Code(Strict):
    files: Name  # a glob from the package's name down; {model} stands for the model's name
    has: Pattern = ""  # that one of the files must match
    lacks: Pattern = ""  # that none of them may match


def is_in_source(conditions: Iterable[Code], sources: Sequence[Path], model: str = "*") -> bool:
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
            return ast.unparse(syntax.parse(source))
    except (SyntaxError, ValueError):
        return source.decode(errors="replace")
