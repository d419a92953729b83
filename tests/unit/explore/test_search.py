"""The search, over a made-up stack whose faults are given."""

import contextlib
import itertools
import random
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.checks.defects import load_defects
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.explore import findings
from titancheck.explore.drawing import draw
from titancheck.explore.outcomes import allowing_for_refusals, refused, unsupported
from titancheck.explore.search import OutOfTime, Search
from titancheck.explore.space import Feature, Space
from titancheck.report.model import CaseResult, Span
from titancheck.triage.diagnosis import Diagnosis

DENSE, SPARSE = "model=dense", "model=sparse"
FEATURES = [
    *(Feature(name, axis="model=") for name in (DENSE, SPARSE)),
    Feature("fsdp", dimension="dp_shard"),
    Feature("tp", dimension="tp"),
    Feature("pp", dimension="pp"),
    Feature("ep", dimension="ep", models=frozenset({SPARSE})),
    Feature("gpipe", needs="pp"),
    *(Feature(name, axis="recompute") for name in ("full", "selective")),
    *map(Feature, ("accumulate", "half", "save")),
]
SPACE = Space(FEATURES, 2)
PAIRS = [
    pair for pair in map(frozenset, itertools.combinations(SPACE.features, 2)) if SPACE.smallest_with(pair)
]
DONE, RAN = Verdict("completes", "passed", ""), (Span("run 1", 0, 1, (), ("rank0.log",)),)


class Stack:
    defects = MappingProxyType({})

    def __init__(self, faults=(), refused=(), runs=10**6, outcomes=()):
        self.faults, self.refused, self.runs, self.outcomes = faults, refused, runs, dict(outcomes)

    def refusal(self, names):
        hit = any(one <= names for one in self.refused)
        return unsupported(CaseResult("case", "not_run"), "no") if hit else None

    def run(self, combinations):
        new = [names for names in combinations if names not in self.outcomes]
        if new and len(self.outcomes) >= self.runs:
            raise OutOfTime
        for names in new:
            assert SPACE.can_run(names)
            assert not self.refusal(names)
            wrong = Verdict("parity", "failed", "") if any(one <= names for one in self.faults) else DONE
            triage = Diagnosis("numerics", "", "", signature="parity")
            self.outcomes[names] = CaseResult("case", wrong.status, 0, (DONE, wrong), triage, spans=RAN)

    def explored(self, seed=0):
        with contextlib.suppress(OutOfTime):
            Search(SPACE, self, seed, 5).run()
        return self.outcomes


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(PAIRS), st.integers(0, 99))
def test_a_fault_of_any_pair_is_found_and_reduced_to_it(fault, seed):
    outcomes = Stack([fault], runs=45).explored(seed)
    found = findings.faults(outcomes, SPACE)
    assert found
    lenders = {"fsdp", "tp"} if "ep" in fault else set()
    assert all(fault <= names <= {*SPACE.completed(fault), *SPACE.models, *lenders} for names in found)


def test_pairs_come_before_triples_and_the_search_ends():
    outcomes = list(Stack().explored())
    assert all(any(pair <= names for names in outcomes[:20]) for pair in PAIRS)
    triples = (
        one for one in map(frozenset, itertools.combinations(SPACE.features, 3)) if SPACE.smallest_with(one)
    )
    assert all(any(one <= names for names in outcomes) for one in triples)


def test_one_seed_gives_one_sequence_however_often_it_is_stopped():
    faults = [{"tp", "full"}]
    whole, parts = Stack(faults, runs=30).explored(3), {}
    for runs in (5, 8, 17, 30):
        parts = Stack(faults, runs=runs, outcomes=parts).explored(3)
    assert list(parts) == list(whole) != list(Stack(faults, runs=30).explored(4))


def test_a_weightier_feature_comes_first():
    space = Space([*FEATURES, Feature("changed", weight=100)], 2)
    drawn = (draw(space, [], lambda _: True, random.Random(seed), 3) for seed in range(5))
    assert all("changed" in names for names in drawn)


def test_a_refusal_hides_no_other_pair_and_the_grid_tells_them_apart():
    outcomes = Stack([{"tp", "full"}], [{"pp", "half"}]).explored()
    grid = findings.grid(outcomes, SPACE, {})
    odd = {(row, column): one for row in grid for column, one in grid[row].items() if one != "passed"}
    refused = dict.fromkeys([("half", "pp"), ("half", "gpipe")], "unsupported")
    assert odd == {("full", "tp"): "failed", **refused}
    assert "fsdp" not in grid["tp"]  # two ranks hold one of them
    assert findings.grid(Stack(runs=1).explored(), SPACE, {})["half"]["tp"] == "not_tried"


def test_a_model_that_is_refused_without_sharding_is_tried_with_it():
    stack, refusal = Stack(), unsupported(CaseResult("case", "not_run"), "It needs dp_shard > 1.")
    stack.refusal = lambda names: refusal if SPARSE in names and "fsdp" not in names else None
    row = findings.grid(stack.explored(), SPACE, {})
    assert (row["half"][SPARSE], row["tp"][SPARSE]) == ("passed", "unsupported")


def test_a_known_defect_marks_the_pairs_that_its_condition_reads():
    defects = load_defects()
    shown = Verdict("parity", "known_defect", f"known defect {defects['pp-gradients-not-normalised']}")
    result = CaseResult("case", "known_defect", checks=(DONE, shown), spans=RAN)
    row = findings.grid({frozenset({DENSE, "pp", "full", "half"}): result}, SPACE, defects)["half"]
    assert (row["pp"], row["full"]) == ("known_defect", "passed")


@pytest.mark.parametrize(
    ("error", "status"), [("ValueError: no PP here", "not_run"), ("KeyError: 'dim'", "failed")]
)
def test_a_parser_that_breaks_is_a_fault(error, status):
    assert refused(CaseResult("case", "not_run"), f"torchtitan refuses this config: {error}").status == status


def test_what_needs_a_feature_is_left_out_with_it():
    assert SPACE.features.keys() - SPACE.without(["p?"]).features.keys() == {"pp", "gpipe"}
    with pytest.raises(UsageError, match="Did you mean 'half'"):
        SPACE.without(["halv"])


@pytest.mark.parametrize(
    ("error", "raised_in", "line", "status"),
    [
        ("NotImplementedError: CP with varlen", "stack", "raise error", "not_run"),
        ("ValueError: PP does not support tied weights", "stack", "assert not tied, (", "not_run"),
        ("NotImplementedError: aten.topk has no sharding strategy", "torch", "raise error", "failed"),
        ("NotImplementedError: Could not run aten::mm", "stack", "torch.mm(a, b)", "failed"),
        ("AssertionError", "stack", "assert masks", "failed"),
        ("RuntimeError: shapes differ", "stack", "raise error", "failed"),
    ],
)
def test_only_a_clear_word_from_the_stack_itself_is_a_refusal(tmp_path, error, raised_in, line, status):
    frames = (
        f'  File "{tmp_path / package}/a.py", line 3, in f\n    {line}\n' for package in ("stack", raised_in)
    )
    (tmp_path / "rank0.log").write_text("".join(frames) + error)
    crash = (Verdict("completes", "failed", error),)
    result = CaseResult("case", "failed", 0, crash, Diagnosis("code", error, ""), spans=RAN)
    assert allowing_for_refusals(result, tmp_path, [tmp_path / "stack"]).status == status
