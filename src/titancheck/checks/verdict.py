"""What a check says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Verdict:
    name: str
    status: str  # "passed", "failed", "known_defect" or "not_run"
    detail: str  # may have several lines; the first stands alone
    step: int | None = None  # the first step that differs
    notes: tuple[str, ...] = ()  # settings that the check changed, and limits of this verdict
    # For plots: "curves" {label: {"steps": [...], "values": [...]}} holds losses,
    # "errors" {parameter: [relative error, tolerance]} the worst over steps.
    data: Mapping[str, Any] = field(default_factory=dict)
