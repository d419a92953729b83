"""The content of results.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from titancheck.checks.verdict import Verdict
from titancheck.triage.diagnosis import Diagnosis

STATUSES = ("failed", "blocked", "flaky", "known_defect", "passed", "not_run")  # in the order of reports


@dataclass(frozen=True)
class Span:
    """One launch, for the timeline."""

    label: str
    start: float  # seconds since the epoch
    end: float
    devices: tuple[int, ...]  # device ids, or core slots on cpu
    rank_logs: tuple[str, ...] = ()  # by rank
    host: str = ""  # tells apart the devices of merged shards


@dataclass(frozen=True)
class Attempt:
    """A failed attempt that was retried."""

    seconds: float
    log: str
    triage: Diagnosis | None


@dataclass(frozen=True)
class Evidence:
    emulated: tuple[str, ...] = ()  # operators that ran as plain torch
    converters: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()  # such as "dp_shard=2 tp=2"


@dataclass(frozen=True)
class CaseResult:
    """A case, an SFT stage or a plain pytest test. Paths are relative to the folder of results.json."""

    name: str
    status: str  # passed, failed, flaky, known_defect, blocked or not_run
    seconds: float = 0.0
    checks: tuple[Verdict, ...] = ()
    triage: Diagnosis | None = None
    reason: str = ""  # for known_defect, blocked and not_run; for a failure outside any check, its text
    description: str = ""
    stack: str = ""
    ranks: int = 0
    launcher: str = ""
    log: str = ""
    repro: str = ""
    attempts: tuple[Attempt, ...] = ()
    spans: tuple[Span, ...] = ()
    evidence: Evidence = Evidence()
    blocked_by: str = ""
    # With --base: "new", "failing" (for the same cause), "failing_differently" or "unknown".
    on_base: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict)  # digests of what it read besides the stack
    overrides: tuple[str, ...] = ()  # of each run, as a shell would take them
    warnings: tuple[str, ...] = ()  # what is legal in its config, and almost surely not meant

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"{self.status!r:.60} is an unknown status.")


@dataclass(frozen=True)
class Results:
    suite: str
    # backend, device_name, python, versions {package: version}, stacks {name: {version, path}},
    # commits and code {package: its commit, its digest}, files {the cases file or a base config: digest}
    environment: Mapping[str, Any] = field(default_factory=dict)
    cases: tuple[CaseResult, ...] = ()
    complete: bool = False  # stays false in a run that was cut short
    started: float = 0.0
    seconds: float = 0.0
    problems: tuple[str, ...] = ()  # what fails the gate apart from the cases, such as missing evidence
    notes: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None  # (I, N), counted from 1
    planned: tuple[str, ...] = ()  # every selected case, over all shards
    spared: tuple[str, ...] = ()  # not run, because --changed-since found that no change affects them
    left_out: int = 0  # cases that -k, -m or --lf dropped
    merged_from: tuple[str, ...] = ()  # the folders, if `titancheck report` wrote these results
    # From `explore`, for two features: passed, failed, known_defect, unsupported or not_tried.
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
