"""Keeps the footprints of a session's cases, from which --changed-since chooses."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from titancheck import __version__
from titancheck.plan.fingerprint import digest_paths, digest_value
from titancheck.plan.planning import Plan
from titancheck.plan.target import WORKER
from titancheck.report.model import CaseResult
from titancheck.runner.changed import choose
from titancheck.runner.footprint import footprint_of, load_footprint, save_footprint, stack_files
from titancheck.runner.stack_coverage import data_files, read_lines


class Tracker:
    def __init__(self, sources: Sequence[Path], cache_root: Path) -> None:
        self._sources, self._folder = sources, cache_root / "footprints"
        self._files = stack_files(sources)
        # Read before anything runs: an edit during the run must leave the footprints stale.
        self._code = {name: path.read_bytes() for name, path in self._files.items()}
        self._harness = [__version__, digest_paths([WORKER])]

    def choose(self, plans: Sequence[Plan], ref: str, trust: bool) -> dict[str, str]:
        """Why each case is to run, by name. Without `trust`, no stored footprint is read."""
        recorded = {}
        for plan in plans if trust else ():
            footprint = load_footprint(self._place(plan))
            if footprint and footprint.context == self._context(plan):
                recorded[plan.name] = footprint
        return choose([plan.case for plan in plans], self._sources, ref, recorded)

    def record(self, plan: Plan, result: CaseResult) -> None:
        if result.status == "not_run" or not plan.stack:
            return
        executed = read_lines(data_files(plan.folder), self._files)
        # A case's own PYTHONPATH or working directory may lead it to a copy that was not measured.
        whole = {source.name for source in plan.stack.sources} <= {name.split("/")[0] for name in executed}
        with contextlib.suppress(OSError):  # a case without a footprint is run, which is the safe side
            # A case that failed may have stopped before code that it would run, and must run again anyway.
            if result.status in ("passed", "flaky", "known_defect") and whole:
                save_footprint(self._place(plan), footprint_of(self._context(plan), executed, self._code))
            else:
                self._place(plan).unlink(missing_ok=True)

    def _place(self, plan: Plan) -> Path:
        stack = plan.stack and plan.stack.name
        return self._folder / f"{digest_value([plan.name, stack, plan.target.backend])[:32]}.json"

    def _context(self, plan: Plan) -> str:
        versions = {name: package.version for name, package in plan.target.packages.items()}
        return digest_value([repr(plan.case), digest_paths([plan.config_path]), versions, self._harness])
