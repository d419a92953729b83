"""What a check is, and what it may ask of the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from titancheck.checks.defects import Defect
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.plan.planning import Plan
from titancheck.plan.settings import Settings


@dataclass(frozen=True)
class Variant:
    """A further launch of one of the case's runs, with changes."""

    label: str
    run: int = 0
    ranks: int | None = None  # the case's own unless given
    probes: Mapping[str, Any] = field(default_factory=dict)
    reset: Sequence[str] = ()  # sections of the config that go back to the trainer's defaults
    set: Mapping[str, Any] = field(default_factory=dict)
    layout: Sequence[str] = ()  # overrides that make up the parallelism section
    stop_after: int | None = None
    dump: str = ""  # variants that name the same one share a dump folder
    cached: bool = False
    env: Mapping[str, str] = field(default_factory=dict)


class LaunchFailed(Exception):
    """A launch that a check asked for did not complete."""

    def __init__(self, records: Records, problem: str) -> None:
        super().__init__(f"the run '{records.label}' did not complete: {problem}")
        self.records = records


class Trial(Protocol):
    """A case whose own runs have completed."""

    plan: Plan
    settings: Settings
    runs: list[Records]
    mode: str  # "suite", "verify", or "record" for baselines

    def launch(self, variant: Variant) -> Records:
        """Raises LaunchFailed unless it completes."""

    def ask(self, task: str, payload: dict[str, Any]) -> dict[str, Any]:
        """Have worker/<task>.py answer, in the interpreter under test."""

    def defects(self, run: int) -> list[Defect]:
        """The known defects that this run's stack, layout and config should show."""


@dataclass(frozen=True)
class Check:
    name: str
    judge: Callable[[Trial], Verdict]
    probes: Sequence[
        str
    ] = ()  # what the case's own runs must record: batches, state, optimizer, final_weights
    # Why the check cannot judge this case. That fails it, unless the case asked for "all".
    obstacle: Callable[[Trial], str] = lambda _: ""


def trained(trial: Trial) -> list[int]:
    """The runs that took steps; one that only writes a seed checkpoint takes none."""
    return [index for index, records in enumerate(trial.runs) if records.ranks[0].all("step")]


def needs_steps(trial: Trial) -> str:
    return "" if trained(trial) else "no run of the case takes a step"


def reference_layout(trial: Trial, run: int) -> tuple[int, Sequence[str]]:
    """The plainest layout's ranks and flags: the user's, else one rank, or two if the model must shard."""
    case = trial.plan.case
    if case.reference_ngpu == 1 and trial.runs[run].facts["sharded_only"]:
        return 2, ()
    return case.reference_ngpu, case.reference


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def plotted(curve: Mapping[int, float]) -> dict[str, list[Any]]:
    return {"steps": list(curve), "values": list(curve.values())}


def each_run(trial: Trial, compare: Callable[[Records], Verdict]) -> Verdict:
    return worst([compare(trial.runs[run]) for run in trained(trial)])


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(
        verdicts, key=lambda verdict: ("failed", "known_defect", "passed", "not_run").index(verdict.status)
    )
