"""--titancheck-emulate: a project's own tests for an NPU run on the CPU, and the reports say so."""

import os
import sys
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from titancheck.pytest_plugin.distributed import prepare_stack
from titancheck.report.explain import CPU_CAVEAT, some
from titancheck.worker import checkout, npu

NOTE = "torch_npu's operators were emulated in plain torch, and tensors meant for an NPU lay on the CPU"


def start(config: pytest.Config) -> None:
    """Before any conftest.py is read, since that may import the stack."""
    if os.environ.setdefault("TITANCHECK_BACKEND", "cpu") != "cpu":
        raise pytest.UsageError("--titancheck-emulate is for the cpu backend. Unset TITANCHECK_BACKEND.")
    sys.path[:0] = checkout.import_path(Path.cwd())
    if not prepare_stack().uses_npu:
        raise pytest.UsageError(
            "--titancheck-emulate is for a stack that uses torch_npu. Set TITANCHECK_STACK=torchtitan-npu."
        )
    from titancheck.worker.npu import presence

    presence.pretend()
    config.pluginmanager.register(_Evidence())


class _Evidence:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if session.config.getoption("titancheck_out"):
            from titancheck.pytest_plugin.request import request_of

            request_of(session.config).findings.add_notes([NOTE])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        before = Counter(npu.calls)
        try:
            return (yield)
        finally:
            if called := sorted(npu.calls - before):
                item.user_properties.append(("emulated", called))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties: dict[str, Any] = dict(report.user_properties)
        self._seen.update(properties.get("emulated", ()))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not config.getoption("titancheck_out"):  # else the summary says it
            terminalreporter.write_line(f"{NOTE}: {some(sorted(self._seen), 40) or 'none was called'}")
            terminalreporter.write_line(CPU_CAVEAT)
