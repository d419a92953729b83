"""Many runs, by case: its status at each commit, since when it fails, its flake rate and its trends."""

import functools
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.report import explain, gate, store
from titancheck.report.model import STATUSES, CaseResult, Results

MOST_RUNS = 2000


@dataclass(frozen=True)
class Point:
    """The runs of one commit with one set of packages."""

    commits: Mapping[str, str]
    versions: Mapping[str, str]
    started: float

    @property
    def label(self) -> str:
        return " + ".join(dict.fromkeys(self.commits.values())) or f"the run of {self.time}"

    @property
    def time(self) -> str:
        return f"{datetime.fromtimestamp(self.started, UTC):%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Track:
    name: str
    points: Sequence[Point]
    results: Sequence[Sequence[CaseResult]]  # at each point, oldest first

    @functools.cached_property
    def statuses(self) -> list[str]:
        """Empty where it did not exist. A case that both failed and passed at one point is flaky there."""
        found = []
        for seen in ({one.status for one in results} for results in self.results):
            mixed = "failed" in seen and seen.intersection((*gate.PASSED, "known_defect"))
            found.append("flaky" if mixed else min(seen, key=STATUSES.index, default=""))
        return found

    @property
    def latest(self) -> CaseResult:
        """The last result that says something."""
        results = [one for each in self.results for one in each]
        return next((one for one in reversed(results) if one.status in gate.RAN), results[-1])

    @functools.cached_property
    def flakes(self) -> tuple[int, int]:
        """Passes on a retry, and failures where it also passed; then how often it ran."""
        pairs = [
            (one.status, at) for each, at in zip(self.results, self.statuses, strict=True) for one in each
        ]
        flakes = sum(status == "flaky" or (status, at) == ("failed", "flaky") for status, at in pairs)
        return flakes, sum(status in gate.RAN for status, _ in pairs)

    @functools.cached_property
    def turn(self) -> tuple[Point | None, Point] | None:
        """For a case that fails now: the last point at which it did not, and the first at which it did."""
        bad = None
        for point, status in zip(reversed(self.points), reversed(self.statuses), strict=True):
            if status == "failed":
                bad = point
            elif status in gate.RAN:
                return (point, bad) if bad else None
        return (None, bad) if bad else None

    @property
    def since(self) -> str:
        if not self.turn:
            return ""
        good, bad = self.turn
        if not good:
            return f"has failed in every run, from {bad.label}"
        names = [name for name in bad.versions if good.versions.get(name) != bad.versions[name]]
        moved = ", ".join(f"{name} from {good.versions.get(name)} to {bad.versions[name]}" for name in names)
        return f"fails since {bad.label}, and last passed at {good.label}" + (
            f"; packages changed too: {moved}" if moved else ""
        )

    @property
    def bisect(self) -> str:
        """Empty unless two clean commits of the stack lie on either side of the break."""
        good, bad = self.turn or (None, None)
        if not (good and bad):
            return ""
        pairs = ((good.commits.get(name, ""), bad.commits[name]) for name in bad.commits if name != "project")
        clean = (pair for pair in pairs if all(re.fullmatch("[0-9a-f]{7,64}", one) for one in pair))
        case = self.latest
        if not ((ends := next((pair for pair in clean if pair[0] != pair[1]), None)) and case.ranks):
            return ""
        checks = [one.name for one in case.checks if one.status == "failed"][:1]
        options = [f"--stack={case.stack}", f"--ngpu={case.ranks}", *(f"--checks={one}" for one in checks)]
        overrides = shlex.split(case.overrides[-1]) if case.overrides else []
        return shlex.join(
            ["titancheck", "bisect", *ends, *options, *(["--", *overrides] if overrides else [])]
        )

    def trend(self, quantity: str) -> list[float | None]:
        return [_MEASURES[quantity](results[-1]) if results else None for results in self.results]


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) and value >= 0 else None


def _error(case: CaseResult) -> float | None:
    pairs = (pair for check in case.checks for pair in explain.table(check.data, "errors").values())
    errors = (_number(pair[0]) for pair in pairs if isinstance(pair, list | tuple) and pair)
    return max((one for one in errors if one is not None), default=None)


def _operations(case: CaseResult) -> float | None:
    counts = (_number(explain.table(check.data, "counts").get("operations")) for check in case.checks)
    return next(filter(None, counts), None)


_MEASURES = {
    "error": _error,
    "operations": _operations,
    "seconds": lambda case: _number(case.seconds or None),
}


def read_runs(folders: Sequence[Path]) -> list[Results]:
    """Oldest first. A merged result stands for the shards that it was made from."""
    files: set[Path] = set()
    for folder in folders:
        found = (
            [folder] if folder.name == store.FILE_NAME and folder.is_file() else folder.rglob(store.FILE_NAME)
        )
        if not (own := {file.resolve() for file in found if "on_base" not in file.parts}):
            raise UsageError(
                f"{folder} holds no {store.FILE_NAME}. Name the folders that hold the runs' results."
            )
        files |= own
    if len(files) > MOST_RUNS:
        raise UsageError(f"there are {len(files)} runs, and a history takes {MOST_RUNS}. Name the newest.")
    runs = {file.parent: store.load(file.parent) for file in sorted(files)}
    merged = {(place / source).resolve() for place, run in runs.items() for source in run.merged_from}
    return sorted((run for place, run in runs.items() if place not in merged), key=lambda run: run.started)


def tracks(runs: Sequence[Results]) -> list[Track]:
    """Those that fail now come first, and then the flakiest. Each backend has its own points."""
    backends = dict.fromkeys(str(run.environment.get("backend", "")) for run in runs)
    found = []
    for backend in backends:
        points: list[Point] = []
        cases: dict[str, dict[int, list[CaseResult]]] = {}
        for run in (one for one in runs if str(one.environment.get("backend", "")) == backend):
            commits = {name: str(one) for name, one in explain.table(run.environment, "commits").items()}
            point = Point(commits, explain.versions(run), run.started)
            if not (
                points and commits and (points[-1].commits, points[-1].versions) == (commits, point.versions)
            ):
                points.append(point)
            for case in run.cases:
                cases.setdefault(case.name, {}).setdefault(len(points) - 1, []).append(case)
        for name, at in cases.items():
            title = f"{name} ({backend})" if len(backends) > 1 else name
            found.append(Track(title, points, [at.get(index, []) for index in range(len(points))]))
    return sorted(found, key=lambda one: (not one.turn, -one.flakes[0] / max(one.flakes[1], 1), one.name))
