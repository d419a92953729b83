"""What --shard, --changed-since, --watch, --base, --save-durations and stack coverage add to a session.

`share` and `Scope` act where cases are collected, which under xdist is in each worker. `conclude` acts where
results are recorded, and learns what it needs from `Request.findings`.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.cases.durations import durations_beside, load_durations, save_durations
from titancheck.cases.shard import parse_shard, shard
from titancheck.plan.settings import project_files
from titancheck.plan.suites import as_asked, suite_in
from titancheck.plan.target import sources_of
from titancheck.pytest_plugin.item import CaseItem
from titancheck.pytest_plugin.request import Request
from titancheck.report.gate import PASSED
from titancheck.report.model import CaseResult, Results
from titancheck.runner import base_run, inputs, stack_coverage
from titancheck.runner.base import find_base
from titancheck.runner.footprint import stack_files
from titancheck.runner.session import Session
from titancheck.runner.tracking import Tracker


def share(request: Request, items: Sequence[CaseItem]) -> list[CaseItem]:
    """This shard's items."""
    if request.flags.get("shard") is None:
        return list(items)
    index, count = request.findings.shard = parse_shard(request.flags["shard"])
    durations = {
        name: s for file in _files(items) for name, s in load_durations(durations_beside(file)).items()
    }
    mine = {case.test_name for case in shard([item.case for item in items], durations, index, count)}
    return [item for item in items if item.name in mine]


class Scope:
    """Made once the cases are planned, so that a bad ref is refused before any of them starts."""

    def __init__(
        self, request: Request, session: Session, items: Sequence[CaseItem], say: Callable[[str], None]
    ) -> None:
        self._session, settings = session, request.settings
        sources = sources_of(session.stacks)
        request.findings.sources = list(map(str, sources))
        request.findings.files = list(map(str, _files(items)))
        base, since = request.flags.get("base"), request.flags.get("changed_since")
        if base is not None and sources:
            request.findings.base = find_base(sources, base)[1]
        self._listing = request.flags.get("watch_round")
        if self._listing:
            named = [*settings.signatures, *settings.known_defects, *map(Path, settings.plugins)]
            named += [plan.config_path for plan in session.plans.values() if plan.stack]
            _list(
                self._listing,
                [*sources, *_files(items), *named, *project_files(Path.cwd()), *_imported_here()],
            )
        self._tracker = (
            Tracker(list(session.plans.values()), sources, settings.cache_root)
            if settings.stack_coverage
            else None
        )
        if self._tracker and (since is not None or self._listing) and sources:
            plans = [plan for plan in session.plans.values() if plan.stack]
            why = self._tracker.choose(plans, since, trust=not settings.no_cache)
            spared = request.findings.spared = [plan.name for plan in plans if plan.name not in why]
            for name in spared:
                reason = f"no change since {since or 'it last passed'} can affect it"
                session.plans[name] = replace(session.plans[name], not_run=reason, stack=None)
            option = f"--changed-since {since}" if since else "--watch"
            notes = [f"{option} chose {len(why)} of {len(plans)} cases", *_grouped(why)]
            request.findings.add_notes(notes)
            say("\n".join(notes))

    def record(self, name: str, result: CaseResult) -> None:
        if self._listing:
            _list(self._listing, inputs.read_by(self._session.plans[name]))
        if (
            self._tracker
            and result.status in (*PASSED, "known_defect")
            and not self._session.settings.no_cache
        ):
            self._tracker.record(self._session.plans[name])


def conclude(request: Request, results: Results, say: Callable[[str], None]) -> Results:
    sources = [Path(source) for source in request.findings.sources]
    files = [Path(file) for file in request.findings.files]
    ran = [case for case in results.cases if case.ranks]
    if request.settings.stack_coverage and ran and not request.flags.get("watch"):
        code, folder = stack_files(sources), stack_coverage.FOLDER
        written = [file for case in ran for file in stack_coverage.data_files(request.out / case.name)]
        percent = stack_coverage.write_html(
            stack_coverage.read_lines(written, code), code, request.out / folder
        )
        note = f"the cases ran {percent:.0f}% of the stack's lines: see {folder}/index.html"
        results = replace(results, notes=(*results.notes, note))
    if request.flags.get("save_durations"):
        for file in files:  # `titancheck run` has one
            save_durations(
                durations_beside(file), {case.name: case.seconds for case in ran if case.status != "failed"}
            )
    if commit := request.findings.base:
        suites = [as_asked(suite_in(file, request.settings, request.flags), request.flags) for file in files]
        base = find_base(sources, commit)
        results = base_run.mark_failures(results, suites, request.settings, request.out, base, say)
    return results


def _list(listing: str, to_watch: Iterable[Path]) -> None:
    with Path(listing).open("ab") as file:
        file.write(b"".join(bytes(path.absolute()) + b"\0" for path in to_watch))


def _imported_here() -> Iterator[Path]:
    """What the cases file and the plugins are made of, apart from installed packages."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and not file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib")):
            yield Path(file)


def _files(items: Sequence[CaseItem]) -> list[Path]:
    return sorted({item.suite.file for item in items if item.suite.file})


def _grouped(why: dict[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in why.items():
        names.setdefault(reason, []).append(name)
    return [f"chose {', '.join(group)}: {reason}" for reason, group in names.items()]
