"""Loads a cases file. One that was written for another runner is read by the interpreter under test."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from titancheck.cases import theirs
from titancheck.cases.loading import Suite, load_suite
from titancheck.errors import UsageError
from titancheck.plan.backend import find_python
from titancheck.plan.interpreter import ask
from titancheck.plan.settings import Settings
from titancheck.worker.checkout import root_of
from titancheck.worker.protocol import ReadCases, Subject, TheirCases

_IMPORTS_US = re.compile(rb"^\s*(from|import)\s+titancheck\b", re.MULTILINE)


def suite_in(file: Path, settings: Settings, flags: Mapping[str, Any]) -> Suite:
    return their_suite(file, settings, flags) or load_suite(file, flags.get("test_suite"))


def as_asked(suite: Suite, flags: Mapping[str, Any]) -> Suite:
    """With what the command line says for every case."""
    cases = (
        replace(
            case,
            override_args=[[*run, *flags.get("overrides", ())] for run in case.override_args],
            checks=flags.get("only_checks") or case.checks,
        )
        for case in suite.cases
    )
    return replace(suite, cases=tuple(cases))


def their_suite(file: Path, settings: Settings, flags: Mapping[str, Any]) -> Suite | None:
    """None if the file is written for titancheck."""
    if _IMPORTS_US.search(file.read_bytes()):
        return None
    root = root_of(file.parent) or next(
        (folder for folder in file.parents if not (folder / "__init__.py").exists()), file.parent
    )
    found = _read(find_python(settings.python), file, root, file.stat().st_mtime_ns)
    if found.outcome == "failed":
        raise UsageError(f"{found.error}. Correct that line, or install what it imports.")
    if found.outcome == "ours":
        return None
    suite = theirs.adopt(found, file, root, flags.get("test_suite"))
    # The project's setting goes with its own cases. This list has a base config of its own.
    asked = flags.get("config_path") or os.environ.get("TITANCHECK_CONFIG_PATH")
    return replace(suite, base_config_wins=bool(suite.base_config and not asked))


@functools.cache
def _read(python: str, file: Path, root: Path, _modified: int) -> TheirCases:
    question = ReadCases(str(file), str(root))
    return ask(python, Subject("cpu", "", False), question, TheirCases, f"read {file}", cwd=root)
