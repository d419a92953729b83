"""Exit 0 means that all that was asked for was judged on today's code. Only the training is faked."""

import contextlib
import io
import json
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.checks.verdict import Verdict
from titancheck.cli import main
from titancheck.plan.target import Package, Target
from titancheck.report.model import CaseResult
from titancheck.triage.diagnosis import Diagnosis

NEEDS = {"a": [], "b": ["a"], "c": ["b"], "d": []}
CASES = f"""from titancheck import OverrideDefinitions as Case
def generate_smoke_tests():
    return [Case([[]], name, name, needs=needs) for name, needs in {NEEDS}.items()]
"""
SOME = st.sets(st.sampled_from(sorted(NEEDS)), max_size=2)


@dataclass(frozen=True)
class Round:
    """An edit to the code, then one run, or the shards of one and their merge."""

    broken: set
    flaky: set
    names: set
    k: str | None
    again: bool
    stop_early: bool
    shards: tuple  # for each, whether it runs, is refused, or is never started


ROUNDS = st.builds(
    Round,
    broken=SOME,
    flaky=SOME,
    names=SOME,
    k=st.sampled_from([None, None, "d", "not d"]),
    again=st.booleans(),
    stop_early=st.booleans(),
    shards=st.just(()) | st.tuples(*[st.sampled_from(["runs", "runs", "runs", "refused", "absent"])] * 2),
)


@dataclass
class World:
    now: Round | None = None
    passed: set = field(default_factory=set)  # on today's code
    tried: set = field(default_factory=set)

    def judge(self, trial, *_):
        name, first = trial.plan.name, trial.plan.name not in self.tried
        self.tried.add(name)
        if name in self.now.broken or (first and name in self.now.flaky):
            return CaseResult(
                name, "failed", triage=Diagnosis("data", "", "", transient=name in self.now.flaky)
            )
        self.passed.add(name)
        return CaseResult(name, "passed", checks=(Verdict("completes", "passed", ""),))


def titancheck(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return main([*arguments])


def play(now):
    flags = ["--cases", "cases.py", "--no-cache", *["--lf"] * now.again, *["-x"] * now.stop_early]
    flags += [*["--test_name", ",".join(now.names)] * bool(now.names), *["-k", now.k] * bool(now.k)]
    if not now.shards:
        return titancheck("run", "out", *flags)
    for index, fate in enumerate(now.shards, 1):
        if fate != "absent":
            titancheck(
                "run", f"shards/{index}", f"--shard={index}/2", *flags, *["--typo"] * (fate == "refused")
            )
    return titancheck("report", "shards", "--out", "merged")


def exit_codes(rounds):
    """Asserts the property after each round."""
    codes = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.chdir(folder))
        stack.enter_context(patch.object(sys, "path", list(sys.path)))
        stack.callback(sys.modules.pop, "cases", None)
        sys.modules.pop("cases", None)
        Path("cases.py").write_text(CASES)
        Path("torchtitan").mkdir()
        packages = {name: Package("1", folder / name) for name in ("torch", "torchtitan")}
        target, world = Target(sys.executable, "3.11", packages, "cpu", "", (), "CPU"), World()
        for name, fake in {
            "runner.session.find_target": lambda _: target,
            "runner.session.judge": world.judge,
            "runner.session.Session.preflight": lambda *_: [],
            "pytest_plugin.front._announce": lambda *_: None,
            "pytest_plugin.recorder.Recorder._environment": lambda _: {},
            "report.page.render": lambda *_: '<meta name="generator" content="titancheck',
        }.items():
            stack.enter_context(patch(f"titancheck.{name}", fake))
        owed = set()  # what an unsharded run planned, and has not passed since
        for number, now in enumerate(rounds):
            Path("torchtitan/train.py").write_text(f"version = {number}")
            world.now, world.passed, world.tried = now, set(), set()
            if now.shards == ("absent", "absent"):
                continue  # nothing ran, so the old results still name their own code
            codes.append(play(now))
            if codes[-1] == 0:
                by_k = {"d": {"d"}, "not d": {"a", "b", "c"}, None: set(NEEDS)}[now.k]
                due = by_k & (owed if not now.shards else set()) if now.again else by_k
                assert world.passed >= (now.names or due) and world.passed
                assert not world.tried & now.broken
            if not now.shards:
                owed = (
                    owed | set(json.loads(Path("out/results.json").read_text())["planned"])
                ) - world.passed
    return codes


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(ROUNDS, min_size=1, max_size=3))
def test_exit_0_means_that_all_that_was_asked_for_was_judged_on_todays_code(rounds):
    assert set(exit_codes(rounds)) <= {0, 1, 4, 5}


HEALTHY = Round(set(), {"b"}, set(), None, again=False, stop_early=False, shards=())


@pytest.mark.parametrize("fate", ["absent", "refused"])
def test_a_shard_of_older_code_is_no_pass(fate):
    assert exit_codes([replace(HEALTHY, shards=(first, "runs")) for first in ("runs", fate)]) == [0, 1]


def test_a_rerun_of_what_failed_also_runs_what_that_blocked():
    rounds = [replace(HEALTHY, broken={name}, again=name != "a") for name in ("a", "c", "none")]
    assert exit_codes(rounds) == [1, 1, 0]
