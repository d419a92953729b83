"""What this pytest session was asked to do, however it was started."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from titancheck.errors import UsageError
from titancheck.launch.locks import sole_use
from titancheck.plan.settings import Settings, load_settings
from titancheck.report.write import writing_to

DEFAULT_OUT = Path("test_reports/pytest")
# Properties of a test's report. They carry results from xdist's workers to the process that records them.
RESULT = "titancheck_result"
RUN = "titancheck_run"
RECORDER = "titancheck-recorder"


@dataclass(frozen=True)
class Request:
    settings: Settings
    out: Path
    flags: Mapping[str, Any]  # also what is no setting: test_name, mode, checks, shard, base
    # What selection and launching have to say in the results: environment, notes, problems, shard, planned.
    about: dict[str, Any] = field(default_factory=dict)


_KEY = pytest.StashKey[Request]()


def request_of(config: pytest.Config) -> Request:
    if _KEY not in config.stash:
        start = config.invocation_params.dir
        flags = json.loads(config.getoption("titancheck_flags"))
        with as_pytest_error():
            settings = load_settings(flags, start)
        if flags.get("changed_since") is not None:  # it goes by coverage, so each run renews that
            settings = replace(settings, stack_coverage=True)
        config.stash[_KEY] = Request(
            settings,
            start / (config.getoption("titancheck_out") or DEFAULT_OUT),
            flags,
            {"notes": flags.get("notes", [])},
        )
    return config.stash[_KEY]


def hold_output(config: pytest.Config) -> None:
    """Keeps other sessions out of the output folder until this one ends."""
    out, holding = request_of(config).out, contextlib.ExitStack()
    config.add_cleanup(holding.close)
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        holding.enter_context(sole_use(out / ".titancheck-session.lock"))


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
