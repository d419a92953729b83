"""Failures that share a cause."""

import re
from collections.abc import Iterable

from titancheck.triage.diagnosis import Diagnosis

_HEADER = re.compile(r"^(?:\[[^\]]*\]:? *)*(?:[\d\-:,. ]{19,}(?:- \S+ - [A-Z]+ - )?)?")
_PATH = re.compile(r"(?<![\w/])(?:[A-Za-z]:\\|[\w.~-]*/)[^\s'\",:;()\[\]]+")
_HOST = re.compile(r"\[?[\w.-]+\]?:\d{2,5}\b|(?<=host=')[^']+")
_NUMBER = re.compile(
    r"(?P<code>(?i:code(?: is)?|errno|signal|Xid)[ :=]*-?\d+|\bE[A-Z\d]\d{4}\b|\bERR\d{5})"
    r"|\b(?:0x[\da-fA-F]+|[\da-f]{8,}(?:-[\da-f]{4,})*)\b"
    r"|(?:(?<![A-Za-z\d])|(?<=[Rr]ank))\d+(?:[.,:_-]\d+)*(?:e[-+]?\d+)?(?: ?(?:[KMGT]i?B|bytes)\b)?"
)


def cause_key(diagnosis: Diagnosis) -> str:
    """Equal for failures that share a cause, whatever their ranks, ports, paths, sizes and times."""
    text = _HOST.sub("HOST", _PATH.sub("PATH", _HEADER.sub("", diagnosis.cause)))
    text = _NUMBER.sub(lambda found: found["code"] or "N", text)
    text = re.sub(r"N(?:, ?N)+", "N", " ".join(text.split()))
    if diagnosis.kind == "out_of_memory":
        text = text.partition(". ")[0]  # the rest describes the state of the allocator
    if diagnosis.chain and ": " not in text:  # a bare AssertionError says nothing but where it was raised
        text += " in " + re.sub(r"^.*/|:\d+", "", diagnosis.chain[-1])
    return f"{diagnosis.kind}: {text}"


def group_failures(diagnoses: Iterable[tuple[str, Diagnosis]]) -> list[list[str]]:
    """The names of the failures, by cause, in order of first appearance."""
    groups: dict[str, list[str]] = {}
    for name, diagnosis in diagnoses:
        if diagnosis.failed:
            # Two logs that do not say why they failed have nothing in common.
            silent = diagnosis.kind == "unknown" and diagnosis.signature != "unrecognised"
            groups.setdefault(name if silent else cause_key(diagnosis), []).append(name)
    return list(groups.values())
