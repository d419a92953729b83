"""Starts the pytest session behind a command."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from titancheck.cases.loading import Suite
from titancheck.errors import UsageError
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.settings import load_settings
from titancheck.plan.target import sources_of
from titancheck.pytest_plugin.conductor import conductor_of
from titancheck.runner.checkout import commits_of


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
        names = dict.fromkeys(case.stack or settings.stack for case in suite.cases)
        sources = sources_of(find_stack(target, name) for name in names)
        versions = {package.path: package.version for package in target.packages.values()}
        commits, found = commits_of(sources), []
        for source in sources:
            name, place = source.name, source.parent
            known = f"{name} in {place} at {commits[name]}" if name in commits else None
            found.append(known or " ".join(filter(None, [name, versions.get(source), f"in {place}"])))
        print(f"testing {'; '.join(found)}", flush=True)


def run_pytest(suite: Suite, out: Path, flags: Mapping[str, Any], extra: Sequence[str] = ()) -> int:
    _announce(suite, flags)
    out = out.resolve()
    arguments = [
        *("-v", "--no-header", "--tb=no", "-rN"),  # the summary says why a case failed
        # The project's own pytest settings are for its unit tests, and may demand plugins or coverage.
        *("-c", os.devnull, f"--rootdir={suite.file.parent if suite.file else Path.cwd()}", "--noconftest"),
        *("-o", f"cache_dir={out / '.pytest_cache'}"),
        "-pno:unraisableexception",  # it collects all garbage five times at the end
        "-Wignore::pytest.PytestAssertRewriteWarning",  # this package is imported before pytest starts
        f"--titancheck-out={out}",
        "--titancheck-html",
        f"--titancheck-flags={json.dumps(dict(flags))}",
        *(["-s"] if flags.get("s") else []),
        *extra,
    ]
    with patch.dict(os.environ):
        os.environ.pop("PYTEST_ADDOPTS", None)  # those are for unit tests too, and could drop any case
        if suite.file:
            return int(pytest.main([*arguments, str(suite.file)]))
        return int(pytest.main(arguments, plugins=[_GivenCases(suite)]))
