"""Splits cases between machines. The split depends on names, needs and durations, and on nothing else."""

import heapq
import re
from collections.abc import Mapping, Sequence

from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.durations import expected_seconds
from titancheck.errors import UsageError


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard is '{text}'. It must be I/N with I from 1 to N, such as 1/4.")
    return int(found[1]), int(found[2])


def shard(
    cases: Sequence[OverrideDefinitions], durations: Mapping[str, float], index: int, count: int
) -> list[OverrideDefinitions]:
    """The cases of shard `index` (from 1) of `count`, in their own order."""
    seconds = expected_seconds(cases, durations)
    # Whole numbers, so that no sum depends on its order. A disabled case is in a shard, and weighs nothing.
    weight = {
        case.test_name: 0 if case.disabled else 1 + round(seconds[case.test_name] * 10) for case in cases
    }
    loads = [(0, number) for number in range(1, count + 1)]
    mine: set[str] = set()
    for lighter, names in sorted((-sum(map(weight.__getitem__, group)), group) for group in families(cases)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load - lighter, number))
        if number == index:
            mine.update(names)
    return [case for case in cases if case.test_name in mine]


def families(cases: Sequence[OverrideDefinitions]) -> list[list[str]]:
    """The names, in groups that `needs` ties together."""
    family = {case.test_name: [case.test_name] for case in cases}
    for case in cases:
        for need in case.needs:
            if need in family and family[need] is not family[case.test_name]:
                small, large = sorted((family[need], family[case.test_name]), key=len)
                large += small
                family.update(dict.fromkeys(small, large))
    return [sorted(group) for name, group in family.items() if name == group[0]]
