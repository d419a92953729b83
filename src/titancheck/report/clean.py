"""Make text from logs and users fit to show: no secrets, no control characters, a bounded length."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import PurePath
from typing import Any, cast

from titancheck.report.model import CaseResult, Results
from titancheck.worker.redact import redactor

LONGEST = 20_000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML refuses most


def printable(text: str) -> str:
    if text.isprintable():
        return text
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, most: int) -> str:
    """Cut the middle: a traceback has its cause at the end, a message at the start."""
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]} … {text[len(text) - most // 3 + 3 :]}"


def clean(results: Results) -> Results:
    """Every view is rendered from this."""
    return cast(Results, _walk(results, redactor()))


def clean_case(case: CaseResult) -> CaseResult:
    return cast(CaseResult, _walk(case, redactor()))


def clean_text(text: str, most: int = LONGEST) -> str:
    return _clean_text(text, redactor(), most)


def inert(text: str) -> str:
    """For the terminal. A CI runner takes a line that starts with ::, or holds ##[, for a command."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1| ::", text).replace("##[", "## [")


def _clean_text(text: str, mask: Callable[[str], str], most: int = LONGEST) -> str:
    # In this order: a colour code can sit inside a secret, and a cut can halve one.
    return shorten(mask(printable(text)), most)


def _walk(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str | PurePath):
        return _clean_text(str(value), mask) if value else value
    if hasattr(value, "tolist"):  # numpy's
        return _walk(value.tolist(), mask)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return tuple(_walk(item, mask) for item in value)
    if isinstance(value, Mapping):
        return {_walk(str(key), mask): _walk(item, mask) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name != "status"]
        return replace(value, **{name: _walk(getattr(value, name), mask) for name in names})
    return _walk(str(value), mask)


def show(text: str) -> None:
    print(inert(clean_text(text)), flush=True)
