"""Keeps the footprints of a session's cases, from which --changed-since and --watch choose."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from titancheck.plan.fingerprint import digest_value
from titancheck.plan.planning import Plan
from titancheck.runner import inputs
from titancheck.runner.changed import choose, untracked_names
from titancheck.runner.footprint import footprint_of, load_footprint, save_footprint, stack_files
from titancheck.runner.stack_coverage import data_files, read_lines
from titancheck.worker.loads import FORKED


def forget(plan: Plan, cache_root: Path) -> None:
    """A case that did not pass must run again, whatever has changed."""
    if os.path.exists(place := _place(plan, cache_root)):  # noqa: PTH110 (never raises)
        place.unlink(missing_ok=True)


def _place(plan: Plan, cache_root: Path) -> Path:
    key = [plan.name, plan.stack and plan.stack.name, plan.target.backend]
    return cache_root / "footprints" / f"{digest_value(key)[:32]}.json"


class Tracker:
    def __init__(self, plans: Sequence[Plan], sources: Sequence[Path], cache_root: Path) -> None:
        self._sources, self._cache_root, self._since = sources, cache_root, time.time()
        self._files = stack_files(sources)
        # Read before anything runs: an edit during the run must leave the footprints stale.
        self._code = {name: path.read_bytes() for name, path in self._files.items()}
        # Code may ask whether a file is there without opening it.
        untracked = untracked_names(sources, ours=[cache_root, *{plan.folder.parent for plan in plans}])
        names = [untracked, sorted(self._files)]
        self._now = {plan.name: inputs.of_case(plan, names) for plan in plans if plan.stack}

    def choose(self, plans: Sequence[Plan], ref: str | None, trust: bool) -> dict[str, str]:
        """Why each case is to run, by name. Without `trust`, no stored footprint is read."""
        recorded, stale = {}, {}
        for plan in plans if trust else ():
            if footprint := load_footprint(_place(plan, self._cache_root)):
                # Coverage tells which changes to the code matter, if it saw every process.
                ignored = ["code"] if footprint.traced else []
                if why := footprint.fingerprint.difference(self._now[plan.name], plan.cwd, ignored):
                    stale[plan.name] = f"since it last passed, {why}"
                recorded[plan.name] = footprint
        return choose([plan.case for plan in plans], self._sources, ref, recorded, stale)

    def record(self, plan: Plan) -> None:
        """For a case that passed."""
        assert plan.stack
        executed = read_lines(data_files(plan.folder), self._files)
        # A case's own PYTHONPATH or working directory may lead it to a copy that was not measured.
        if {source.name for source in plan.stack.sources} <= {name.split("/")[0] for name in executed}:
            noted = inputs.noted(inputs.launch_folders(plan.folder))
            found = inputs.with_case(self._now[plan.name], plan, self._since)
            # Coverage knows only Python files.
            others = (one for one in noted if one.startswith(tuple(map(str, self._sources))))
            found = found.having_loaded(
                (one for one in others if not one.endswith(".py")), plan.cwd, self._since
            )
            with contextlib.suppress(OSError):  # a case without a footprint is run, which is the safe side
                footprint = footprint_of(found, FORKED not in noted, executed, self._code)
                save_footprint(_place(plan, self._cache_root), footprint)
