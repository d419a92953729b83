"""--pdb, -s and breakpoint(): lends this session's terminal to the ranks."""

import os
from pathlib import Path

import pytest

from titancheck.errors import UsageError
from titancheck.launch.console import Console
from titancheck.pytest_plugin.request import request_of, say
from titancheck.report.clean import clean_text, inert
from titancheck.report.model import CaseResult
from titancheck.report.terminal import describe_failure
from titancheck.runner.tensors import both_sides


def console_of(config: pytest.Config) -> Console:
    terminal, asked = _terminal(config), bool(request_of(config).flags.get("pdb"))
    if asked and not terminal:
        raise UsageError("--pdb needs a terminal as standard input. Run it at one, without -n.")

    def echo(output: bytes) -> None:
        for line in output.decode(errors="replace").splitlines():
            say(config, inert(clean_text(line)))

    return Console(
        terminal,
        post_mortem=asked or config.getoption("usepdb", False),
        echo=echo if config.getoption("capture", None) == "no" else None,
    )


def _terminal(config: pytest.Config) -> str:
    """pytest has put /dev/null in place of the standard input."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.suspend_global_capture(in_=True)
    name = os.ttyname(0) if os.isatty(0) else ""
    if capture:
        capture.resume_global_capture()
        capture.suspend_global_capture()
    return name


def examine(result: CaseResult, out: Path) -> None:
    """A failed comparison raises in no rank, so the prompt is here, with the tensors of both sides."""
    for verdict in (one for one in result.checks if one.status == "failed" and "sides" in one.data):
        ours, other = both_sides(out / result.name, verdict)  # noqa: RUF059 (they are for the prompt)
        header = (
            f"{describe_failure(result, out)}\n`ours` and `other` hold {verdict.name}'s gradients by name."
        )
        pytest.set_trace(header=header)
        return
