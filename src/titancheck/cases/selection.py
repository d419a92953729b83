"""Which cases were asked for."""

from collections.abc import Iterable, Sequence

from titancheck.cases.definition import OverrideDefinitions
from titancheck.errors import UsageError, did_you_mean


def excluded(cases: Sequence[OverrideDefinitions], exclude: str | None) -> set[str]:
    names = set(named(cases, exclude or None))
    for case in cases:
        if case.test_name not in names and (needed := names.intersection(case.needs)):
            raise UsageError(f"case '{case.test_name}' needs '{min(needed)}'. Exclude both, or neither.")
    return names


def named(cases: Sequence[OverrideDefinitions], test_name: str | None) -> tuple[str, ...]:
    """The names in a --test_name; none for "all"."""
    if test_name is None or test_name.strip() == "all":
        return ()
    known = [case.test_name for case in cases]
    names = tuple(name.strip() for name in test_name.split(",") if name.strip()) or ("",)
    for name in names:
        if name not in known:
            raise UsageError(f"no case is named '{name}'. {did_you_mean(name, known)}")
    return names


def with_needs(cases: Sequence[OverrideDefinitions], names: Iterable[str]) -> set[str]:
    needs = {case.test_name: case.needs for case in cases}
    chosen, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in chosen:
            chosen.add(name)
            waiting += needs[name]
    return chosen
