"""--changed-since: the cases that a change can affect. When in doubt, all of them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.shard import families
from titancheck.runner.checkout import Checkout, checkouts_knowing, checkouts_of, find_checkout
from titancheck.runner.footprint import Footprint, outline, stack_files

_PROSE = (".md", ".rst", ".png", ".jpg", ".svg")


def choose(
    cases: Sequence[OverrideDefinitions],
    sources: Sequence[Path],
    ref: str | None,
    recorded: Mapping[str, Footprint],
    stale: Mapping[str, str],
) -> dict[str, str]:
    """Why each case is to run, by name. `stale` says why a footprint no longer stands.

    With no `ref`, what counts is the change since each case's footprint.
    """
    if ref is not None and not find_checkout(sources):
        doubt = f"the stack is in no git checkout, so what changed since {ref} is unknown"
        return {case.test_name: doubt for case in cases}
    changes = [] if ref is None else _changes(sources, ref)
    files = stack_files(sources)
    names = {path.resolve(): name for name, path in files.items()}
    code = {name: path.read_bytes() for name, path in files.items()}

    before: dict[str, bytes] = {}
    for checkout, commit, path in changes:
        if path.suffix in _PROSE:
            continue
        old = checkout.content(commit, path) if path in names else None
        if old is None:
            doubt = f"{path.relative_to(checkout.root)} {_untraceable(path, checkout)}"
            return {case.test_name: doubt for case in cases}
        before[names[path]] = old

    chosen = {}
    for case in cases:
        reasons = _reasons(recorded.get(case.test_name), before, code)
        if why := next(reasons, stale.get(case.test_name)):
            chosen[case.test_name] = why
    for family in families(cases):
        if first := next((name for name in family if name in chosen), None):
            chosen |= {name: f"needs= ties it to {first}" for name in family if name not in chosen}
    return chosen


def _changes(sources: Sequence[Path], ref: str) -> list[tuple[Checkout, str, Path]]:
    return [
        (checkout, commit, path)
        for checkout in checkouts_knowing(sources, ref)  # fingerprints see what changed in the others
        for commit in [checkout.commit(ref, "--changed-since")]
        for path in checkout.changed_since(commit)
    ]


def untracked_names(sources: Sequence[Path], ours: Sequence[Path]) -> list[str]:
    """Apart from ignored files, and from the folders that titancheck writes."""

    def is_ours(path: Path) -> bool:
        return (
            any(one.is_relative_to(path) or path.is_relative_to(one) for one in ours)
            or (path / "results.json").exists()
        )

    return sorted(
        str(path.relative_to(checkout.root))
        for checkout in checkouts_of(sources)
        for path in checkout.new_files()
        if not (is_ours(path) or path.suffix in _PROSE or "__pycache__" in path.parts)
    )


def _untraceable(path: Path, checkout: Checkout) -> str:
    if not path.exists():
        return "was removed"
    if path.suffix == ".py" and any(path.is_relative_to(source) for source in checkout.sources):
        return "is new, and the stack may find modules by listing a folder"
    return "changed, and coverage cannot tell which cases read it"


def _reasons(
    footprint: Footprint | None, before: Mapping[str, bytes], now: Mapping[str, bytes]
) -> Iterator[str]:
    if footprint is None:
        yield "no coverage is recorded for it as it now stands"
        return
    for name in before:
        if name in footprint.ran:
            yield f"it runs code in {name}, which changed"
    for name, old in before.items():
        if name in footprint.imported and outline(old).at_import != outline(now[name]).at_import:
            yield f"it imports {name}, whose top-level code changed"
    # An edit since the recording may have led the case into files that its footprint lacks.
    for name, at_import in footprint.imported.items():
        current = outline(now[name]) if name in now else None
        if (
            not current
            or current.at_import != at_import
            or footprint.ran.get(name) not in (None, current.digest)
        ):
            yield f"{name} changed after its coverage was recorded"
