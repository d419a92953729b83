"""Starts the pytest session behind a command."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from titancheck.cases.loading import Suite
from titancheck.errors import UsageError
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.settings import load_settings
from titancheck.pytest_plugin.conductor import conductor_of
from titancheck.runner.checkout import describe_code


class _GivenCases:
    """Collects cases that are in no file."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        session.items = conductor_of(config).items_of(session, self._suite)
        config.hook.pytest_collection_modifyitems(session=session, config=config, items=session.items)
        session.testscollected = len(session.items)
        config.hook.pytest_collection_finish(session=session)
        return True


def _announce(suite: Suite, flags: Mapping[str, Any]) -> None:
    """The first line of output says which code is tested."""
    settings = load_settings(flags)
    with contextlib.suppress(UsageError):  # the session refuses what is wrong, and writes that in its reports
        target = find_target(settings, static=True)
        stacks = [
            find_stack(target, name) for name in {case.stack or settings.stack: 0 for case in suite.cases}
        ]
        sources = dict.fromkeys(source for stack in stacks for source in stack.sources)
        versions = {package.path: package.version for package in target.packages.values()}
        print(
            f"testing {'; '.join(describe_code(source, versions.get(source)) for source in sources)}",
            flush=True,
        )


def run_pytest(suite: Suite, out: Path, flags: Mapping[str, Any], extra: Sequence[str] = ()) -> int:
    _announce(suite, flags)
    arguments = [
        *("-v", "--no-header", "--tb=no", "-rN"),  # the summary says why a case failed
        # The project's own pytest settings are for its unit tests, and may demand plugins or coverage.
        *("-c", os.devnull, f"--rootdir={suite.file.parent if suite.file else Path.cwd()}", "--noconftest"),
        *("-o", f"cache_dir={out.absolute() / '.pytest_cache'}"),
        "-Wignore::pytest.PytestAssertRewriteWarning",  # this package is imported before pytest starts
        f"--titancheck-out={out}",
        "--titancheck-html",
        f"--titancheck-flags={json.dumps(dict(flags))}",
        *extra,
    ]
    if suite.file:
        return int(pytest.main([*arguments, str(suite.file)]))
    return int(pytest.main(arguments, plugins=[_GivenCases(suite)]))
