"""One result from several folders. What is missing or does not fit becomes a problem that fails the gate."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError
from titancheck.report import explain, gate, junit, store
from titancheck.report.model import CaseResult, Results


def holds_results(folder: Path) -> bool:
    return (folder / store.FILE_NAME).exists() or (folder / junit.FILE_NAME).exists()


def read_suite(folder: Path) -> Results:
    """Our results.json, else the junit.xml of another runner."""
    if not holds_results(folder):
        raise UsageError(
            f"{folder.name} holds no {store.FILE_NAME} or {junit.FILE_NAME}. Run the suite again."
        )
    return store.load(folder) if (folder / store.FILE_NAME).exists() else junit.read_foreign(folder)


def merge(parts: Mapping[Path, Results], folder: Path) -> Results:
    """Join the shards of one suite, and whole suites too. Paths in the result are relative to `folder`."""
    # A run is named after its output folder, so the shards of one suite may be "out1" and "out2".
    sharded = {source: part for source, part in parts.items() if part.shard}
    stems = {part.suite.rstrip("0123456789-_. ") for part in sharded.values()}
    stem = (stems.pop() if len(stems) == 1 else "") or "shards"
    several = len({part.shard for part in sharded.values()}) < len(sharded)  # each in a folder of its own
    parts = {
        **parts,
        **{
            at: replace(
                one, suite=at.parent.name if several and len({at.parent for at in sharded}) > 1 else stem
            )
            for at, one in sharded.items()
        },
    }
    suites: dict[str, list[Results]] = {}
    for part in parts.values():
        suites.setdefault(part.suite, []).append(part)
    cases: list[CaseResult] = []
    planned: list[str] = []
    spared: list[str] = []
    problems = [text for shards in suites.values() for text in _gaps(shards)]
    problems += _disagreements(parts)
    for source, part in sorted(parts.items(), key=lambda item: (item[1].suite, item[1].shard or (1, 1))):
        prefix = f"{part.suite}/" if len(suites) > 1 else ""
        host = f"{prefix}shard {part.shard[0]}" if part.shard else prefix.rstrip("/")
        cases += [_moved(case, source, folder, prefix, host) for case in part.cases]
        planned += [prefix + name for name in part.planned]
        spared += [prefix + name for name in part.spared]
        own = [*part.problems, *([] if part.complete or len(parts) == 1 else ["it did not finish"])]
        problems += [f"{explain.title(part)}: {text}" if len(parts) > 1 else text for text in own]
    for name, shards in suites.items():
        ran = any(part.spared or case.status in gate.RAN for part in shards for case in part.cases)
        if len(suites) > 1 and not ran:
            problems.append(f"{name}: {gate.NOTHING_RAN}")
    return Results(
        suite=" + ".join(sorted(suites)),
        environment=_environment(list(parts.values())),
        cases=tuple(cases),
        complete=all(part.complete for part in parts.values()),
        started=min(part.started for part in parts.values()),
        seconds=sum(max(part.seconds for part in shards) for shards in suites.values()),
        problems=tuple(dict.fromkeys(problems)),
        notes=tuple(dict.fromkeys(note for part in parts.values() for note in part.notes)),
        planned=tuple(dict.fromkeys(planned)),
        spared=tuple(spared),
        left_out=sum(max(part.left_out for part in shards) for shards in suites.values()),
    )


def _gaps(shards: Sequence[Results]) -> Iterator[str]:
    """What keeps these from being one whole suite."""
    suite = shards[0].suite
    given = Counter(part.shard or (1, 1) for part in shards)
    totals = sorted({total for _, total in given})
    if len(totals) > 1:
        yield f"{suite}: the shards are of different splits ({' and '.join(map(str, totals))}). Use one N."
        return
    missing = [f"{i}/{totals[0]}" for i in range(1, totals[0] + 1) if (i, totals[0]) not in given]
    if missing:
        yield f"{suite}: shard {explain.some(missing)} is missing. Run it, and name its folder too."
    if any(part.shard for part in shards):
        for (index, total), times in given.items():
            if times > 1:
                yield f"{suite}: shard {index}/{total} was given {times} times. Name each shard once."
        plans = [set(part.planned) for part in shards]
        if odd := set.union(*plans) - set.intersection(*plans):
            yield f"{suite}: only some shards selected {explain.some(sorted(odd))}. Rerun them alike."
        found = {case.name for part in shards for case in part.cases}
        lost = sorted(set.union(*plans) - found)
        if lost and not missing and all(part.complete for part in shards):
            yield f"{suite}: no shard has a result for {explain.some(lost)}. Rerun the shards alike."
    names = Counter(name for part in shards for name in {case.name for case in part.cases})
    if twice := sorted(name for name, times in names.items() if times > 1):
        yield f"{suite}: more than one folder has a result for {explain.some(twice)}. Merge one run only."


def _disagreements(parts: Mapping[Path, Results]) -> Iterator[str]:
    seen: dict[str, dict[str, str]] = {}
    for source, part in parts.items():
        facts = {"the backend": part.environment.get("backend"), **explain.versions(part)}
        for key, words in {"code": "the code of", "commits": "the commit of"}.items():
            known = explain.table(part.environment, key)
            facts |= {f"{words} {name}": str(value)[:9] for name, value in known.items()}
        if part.shard:
            read = [explain.table(part.environment, "files"), *(case.inputs for case in part.cases)]
            facts |= {f"{name} ({part.suite})": digest[:9] for some in read for name, digest in some.items()}
        facts.pop("python", None)  # hosted runners differ in its patch release
        for name, value in facts.items():
            if value:
                seen.setdefault(name, {}).setdefault(str(value), source.name)
    for name, values in seen.items():
        if len(values) > 1:
            found = ", ".join(f"{value} in {where}" for value, where in values.items())
            yield f"the results disagree on {name}: {found}. Run them on the same code, in one environment."


def _environment(parts: Sequence[Results]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in parts:
        for key, value in part.environment.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                merged[key] = {**value, **merged[key]}
            elif not merged.get(key):
                merged[key] = value
    return merged


def _moved(case: CaseResult, source: Path, folder: Path, prefix: str, host: str) -> CaseResult:
    def move(path: str) -> str:
        return os.path.relpath(source.resolve() / path, folder.resolve()) if path else ""

    return replace(
        case,
        name=prefix + case.name,
        blocked_by=case.blocked_by and prefix + case.blocked_by,
        log=move(case.log),
        repro=move(case.repro),
        attempts=tuple(replace(attempt, log=move(attempt.log)) for attempt in case.attempts),
        spans=tuple(
            replace(span, rank_logs=tuple(map(move, span.rank_logs)), host=host or span.host)
            for span in case.spans
        ),
    )
