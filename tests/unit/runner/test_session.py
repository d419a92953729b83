import sys

import pytest

from titancheck import OverrideDefinitions as Case
from titancheck.cases.loading import Suite
from titancheck.checks.verdict import Verdict
from titancheck.plan.settings import Settings
from titancheck.plan.target import Package, Target
from titancheck.report.model import CaseResult
from titancheck.runner.session import Session


@pytest.fixture
def planned(tmp_path, monkeypatch):
    packages = {name: Package("1", tmp_path / name) for name in ("torch", "torchtitan")}
    target = Target(sys.executable, "3.11", packages, "cpu", "", (), "CPU")
    monkeypatch.setattr("titancheck.runner.session.find_target", lambda _: target)

    def make(cases, **settings):
        session = Session(Settings(cache_dir=tmp_path / "cache", **settings), tmp_path / "out")
        for case in cases:
            session.plan(case, Suite((case,)))
        return session

    return make


def test_each_case_is_visited_once_however_many_need_it(planned, monkeypatch):
    names, visited = [f"s{number}" for number in range(40)], []
    session = planned([Case([[]], "", name, needs=names[:at]) for at, name in enumerate(names)])

    def execute(plan, _):
        visited.append(plan.name)
        return CaseResult(plan.name, "passed", checks=(Verdict("completes", "passed", ""),))

    monkeypatch.setattr(session, "_execute", execute)
    for name in reversed(names):
        session.execute(session.plans[name])
    assert visited == names


def test_the_smallest_case_of_several_ranks_unloads_python(planned):
    sizes = {"one": 1, "four": 4, "two": 2}
    session = planned([Case([[]], "", name, ranks) for name, ranks in sizes.items()])
    session.choose_who_unloads()
    assert [name for name, plan in session.plans.items() if plan.unloads] == ["two"]
