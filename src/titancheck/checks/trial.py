"""What a check is, and what it may ask of the runner."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from titancheck.cases.arguments import parse_overrides, to_argv
from titancheck.cases.definition import ALL_CHECKS
from titancheck.checks.defects import Defect
from titancheck.checks.verdict import STATUSES, Verdict
from titancheck.errors import UsageError
from titancheck.launch.records import Records
from titancheck.plan.planning import Plan
from titancheck.plan.settings import Settings
from titancheck.worker.protocol import Intents, ParityProbe, Question, Step, Value

T = TypeVar("T")


@dataclass(frozen=True)
class Variant:
    """A further launch of one of the case's runs, with changes."""

    label: str
    run: int = 0
    ranks: int | None = None  # the case's own unless given
    probes: Collection[str] = ()  # what it records, from protocol.PROBE_NAMES
    intents: Intents = Intents()
    set: Mapping[str, Value] = field(default_factory=dict)  # further settings, by dotted key
    parity: ParityProbe | None = None
    nudge: float = 0.0  # moves the starting weights by up to this share
    stop_after: int | None = None
    epoch: int | None = None  # the data set is cut to this many rows
    held: str = ""  # a pattern for the weights and buffers that are kept from moving
    keep_buffers: bool = False  # through a pipeline's shape inference
    dump: str = ""  # variants that name the same one share a dump folder
    cached: bool = False
    elsewhere: bool = False  # on the other side. Its dump folder is then "dump", beside its records.
    lines: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by file: those to note as they run
    env: Mapping[str, str] = field(default_factory=dict)
    watched: Collection[str] = ()  # settings, of which it reports those that nothing reads
    compare_collectives: bool = False


@dataclass(frozen=True)
class ChangedLines:
    name: str  # of the file, in its checkout
    in_functions: frozenset[int]
    at_import: frozenset[int]


class LaunchFailed(Exception):
    """A launch that a check asked for did not complete."""

    def __init__(self, records: Records, problem: str) -> None:
        super().__init__(f"the run '{records.label}' did not complete: {problem}")
        self.records = records


class Blocked(Exception):
    """The trainer lacks something that a check needs, so the check cannot judge."""


class Trial(Protocol):
    """A case whose own runs have completed."""

    plan: Plan
    settings: Settings
    runs: list[Records]
    launches: list[Records]  # those of the checks too
    mode: str  # "suite", "verify", "verify named" with --checks, or "record" for baselines
    other_side: str  # in words; empty if there is none, or if it is this side

    def launch(self, variant: Variant) -> Records:
        """Raises Blocked if an intent or a probe does not fit, and LaunchFailed unless it completes.

        A variant that was launched before gives the same records again.
        """

    def ask(self, question: Question, answer: type[T]) -> T:
        """In the interpreter under test."""

    def folder_for(self, label: str) -> Path:
        """A new folder for records."""

    def dump_for(self, name: str) -> Path:
        """The dump folder of the variants whose `dump` is that name."""

    def changed_lines(self) -> dict[Path, ChangedLines]:
        """Those that differ from the other side's commit, if it is one."""

    def defects(self, run: int) -> list[Defect]:
        """The known defects that this run's stack, layout and config should show."""


@dataclass(frozen=True)
class Check:
    name: str
    judge: Callable[[Trial], Verdict]
    probes: Sequence[str] = ()  # what the case's own runs must record, as in a Variant
    # Why the check cannot judge this case. That fails a case which names the check.
    obstacle: Callable[[Trial], str] = lambda _: ""
    by_default: Callable[[Trial], bool] | None = None  # whether a case that names no checks gets it


def trained(trial: Trial) -> list[int]:
    """The runs that took steps; one that only writes a seed checkpoint takes none."""
    return [index for index, records in enumerate(trial.runs) if records.ranks[0].all(Step)]


def always(_: Trial) -> bool:
    return True


def is_asked_for(trial: Trial, check: str) -> bool:
    """By its name or by "all", and not merely by default."""
    return bool({check, ALL_CHECKS}.intersection(trial.plan.case.checks))


def needs_steps(trial: Trial) -> str:
    return "" if trained(trial) else "no run of the case takes a step"


def reference_layout(trial: Trial, run: int) -> tuple[int, tuple[str, ...]]:
    """The plainest layout's ranks and flags: the user's, else one rank, or two if the model must shard."""
    case = trial.plan.case
    if case.reference_ngpu == 1 and trial.runs[run].built.sharded_only:
        return 2, ()
    return case.reference_ngpu, tuple(to_argv(parse_overrides(case.reference)))


def note_on_settings(who: str, records: Records, known: Records | None = None) -> list[str]:
    """A note on the settings that the launch's intents changed, less those changed in `known` too."""
    before = known.resolved.changes if known and known.resolved else ()
    made = [one for one in (records.resolved.changes if records.resolved else ()) if one not in before]
    listed = "; ".join(f"{one.key} = {one.after}, not {one.before}" for one in made)
    return [f"{who} ran with {listed}"] if made else []


def plotted(curve: Mapping[int, float]) -> dict[str, list[Any]]:
    return {"steps": list(curve), "values": list(curve.values())}


def require_transformers(trial: Trial) -> None:
    if "transformers" not in trial.plan.target.packages:
        raise UsageError(f"{trial.plan.target.python} has no transformers. Install it there.")


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: STATUSES.index(verdict.status))
