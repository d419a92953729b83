"""What a check says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

STATUSES = ("failed", "known_defect", "passed", "not_run")  # the worst first


@dataclass(frozen=True)
class Verdict:
    name: str
    status: str
    detail: str  # may have several lines; the first stands alone
    step: int | None = None  # the first step that differs
    notes: tuple[str, ...] = ()  # settings that the check changed, and limits of this verdict
    # For plots: "curves" {label: {"steps": [...], "values": [...]}} holds losses,
    # "errors" {parameter: [relative error, tolerance]} the worst over steps.
    # "sides" names the two launches whose tensors were compared.
    data: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(
                f"A check's status cannot be {self.status!r:.60}. Choose from: {', '.join(STATUSES)}."
            )
