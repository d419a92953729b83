from pathlib import Path

from titancheck.report import gate
from titancheck.report.merge import merge
from titancheck.report.model import CaseResult, Results


def shard(index, *cases, **fields):
    return Results("core", cases=cases, complete=True, shard=(index, 2), planned=("a",), **fields)


def merged(*parts):
    return merge({Path(str(part.shard[0])): part for part in parts}, Path())


def test_an_empty_shard_passes_and_the_whole_needs_a_case_that_ran():
    assert gate.is_green(shard(2))
    assert gate.is_green(merged(shard(1, CaseResult("a", "passed")), shard(2)))
    disabled = shard(1, CaseResult("a", "not_run"))
    assert gate.problems(disabled) == gate.problems(merged(disabled, shard(2))) == (gate.NOTHING_RAN,)


def test_cases_that_no_change_affects_need_not_run():
    assert gate.is_green(merged(shard(1, CaseResult("a", "not_run"), spared=("a",)), shard(2)))
