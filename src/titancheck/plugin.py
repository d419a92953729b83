"""The pytest plugin. Every session loads it, so it stays idle until a case or an option wakes it."""

import inspect
from pathlib import Path
from typing import Any

import pytest

from titancheck.worker.case_lists import builders

pytest_plugins = ["titancheck.pytest_plugin.distributed", "titancheck.pytest_plugin.scenario"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(
        "titancheck", "titancheck (settings come from TITANCHECK_* and [tool.titancheck])"
    )
    group.addoption("--titancheck-out", metavar="DIR", help="write logs, results.json and junit.xml here")
    group.addoption("--titancheck-html", action="store_true", help="also write report.html")
    group.addoption("--titancheck-emulate", action="store_true", help="run tests that need an NPU on the CPU")
    group.addoption("--titancheck-flags", default="{}", metavar="JSON", help="the flags of 'titancheck run'")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.titancheck_emulate:
        from titancheck.pytest_plugin import emulating

        emulating.start(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("titancheck_out"):
        from titancheck.pytest_plugin.recorder import start_recording

        start_recording(config)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    """A list that was written for another runner may import torch, so this process does not import it."""
    if parent.config.getoption("titancheck_flags") == "{}":
        return None
    from titancheck.pytest_plugin.conductor import conductor_of

    return conductor_of(parent.config).their_list(module_path, parent)


def pytest_pycollect_makeitem(collector: Any, obj: object) -> list[pytest.Item] | None:
    """Cases are items of the module that defines generate_smoke_tests()."""
    if not (inspect.isfunction(obj) and isinstance(collector, pytest.Module)):
        return None
    names = vars(collector.obj).values()
    ours = (getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in names)
    by_a_command = collector.config.getoption("titancheck_flags") != "{}"  # which has named this very file
    is_ours = by_a_command or any(str(origin).startswith("titancheck") for origin in ours)
    if not is_ours or list(builders(vars(collector.obj)).values())[:1] != [obj]:
        return None
    from titancheck.pytest_plugin.conductor import conductor_of

    return conductor_of(collector.config).collect(collector)


@pytest.fixture(scope="session")
def titancheck_out(pytestconfig: pytest.Config) -> Path:
    """The folder that this session's logs and reports go to."""
    from titancheck.pytest_plugin.request import request_of

    return request_of(pytestconfig).out
