"""What this pytest session was asked to do, however it was started."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from titancheck.errors import UsageError
from titancheck.plan.settings import Settings, load_settings
from titancheck.report.write import holding, mark_outdated

DEFAULT_OUT = Path("test_reports/pytest")
# Properties of a test's report. They carry results from xdist's workers to the process that records them.
RESULT = "titancheck_result"
RUN = "titancheck_run"
RECORDER = "titancheck-recorder"


@dataclass
class SessionFindings:
    """What selecting and launching have to say in the results. xdist's workers send theirs as a table."""

    environment: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    shard: tuple[int, int] | None = None
    planned: list[str] = field(default_factory=list)  # in all shards together
    by_name: list[str] = field(default_factory=list)  # the cases that were asked for by name
    left_out: int = 0  # by -k, -m or --lf
    spared: list[str] = field(default_factory=list)  # by --changed-since
    sources: list[str] = field(default_factory=list)  # of the stacks, once cases are planned
    files: list[str] = field(default_factory=list)  # that hold the cases
    base: str = ""  # the commit of --base
    refusal: str = ""
    our_bug: bool = False

    def as_table(self) -> dict[str, Any]:
        return asdict(self)

    def take(self, table: Mapping[str, Any]) -> None:
        """What a worker knows, and this process does not yet."""
        for name, value in table.items():
            if name == "notes":
                self.add_notes(value)
            elif not getattr(self, name):
                setattr(self, name, value)

    def add_notes(self, notes: Iterable[str]) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))


@dataclass(frozen=True)
class Request:
    settings: Settings
    out: Path
    flags: Mapping[str, Any]  # also what is no setting: test_name, mode, checks, shard, base
    findings: SessionFindings = field(default_factory=SessionFindings)


_KEY = pytest.StashKey[Request]()


def request_of(config: pytest.Config) -> Request:
    if _KEY not in config.stash:
        start = config.invocation_params.dir
        flags = json.loads(config.getoption("titancheck_flags"))
        out = (start / (config.getoption("titancheck_out") or DEFAULT_OUT)).resolve()
        try:
            settings = load_settings(flags, start)
        except UsageError as error:
            mark_outdated(out)
            raise pytest.UsageError(str(error)) from None
        # Both choose by coverage, so each run renews that.
        if flags.get("changed_since") is not None or flags.get("watch"):
            settings = replace(settings, stack_coverage=True)
        config.stash[_KEY] = Request(settings, out, flags, SessionFindings(notes=flags.get("notes", [])))
    return config.stash[_KEY]


def hold_output(config: pytest.Config) -> None:
    """Keeps other sessions out of the output folder until this one ends."""
    held = contextlib.ExitStack()
    config.add_cleanup(held.close)
    held.enter_context(holding(request_of(config).out, run_id(config)))


def run_id(config: pytest.Config) -> str:
    """The same in all of xdist's workers, and empty in any other process."""
    return str(getattr(config, "workerinput", {}).get("testrunuid", ""))


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def say(config: pytest.Config, line: str) -> None:
    """Write to the terminal now, past pytest's capture."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        capture = config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            terminal.write_line(line)


@contextlib.contextmanager
def as_pytest_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
