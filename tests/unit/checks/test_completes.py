import re
from dataclasses import replace

import pytest
from fake_records import healthy, records, step

from titancheck.checks.completes import find_flaw, judge
from titancheck.checks.defects import load_defects
from titancheck.worker.protocol import End, Error, Exit, Start, Step


def changed(events, kind, **fields):
    return [replace(event, **fields) if isinstance(event, kind) else event for event in events]


def test_a_healthy_run_passes_with_its_curve():
    verdict = judge([records(healthy(), healthy())])
    assert (verdict.status, verdict.data["curves"]["case"]["steps"]) == ("passed", [1, 2])


@pytest.mark.parametrize(
    ("rank_one", "words"),
    [
        ([], "before it built a trainer"),
        (healthy()[:1], "no object with train and train_step"),
        (healthy()[:3], "before training began"),
        (healthy()[:5], "after 1 of 2 steps"),
        (healthy()[:6], "without finishing"),
        (healthy(first=2), "took no step"),
        (changed(healthy()[:4], Start, blank=["w"]), "never initialised"),
        (changed(healthy(), End, changed=0), "the weights that it started with"),
        (changed(healthy(), End, not_finite=["w"]), "weights are not finite"),
        (changed(healthy(), Step, local_loss=float("nan")), "the loss is nan"),
        (changed(healthy(), Step, grad_norm=float("inf")), "the gradient norm is inf"),
        (changed(healthy(), Step, grad_norm=None), "no gradient norm"),
        (changed(healthy(), Exit, code=3), "exited with code 3"),
    ],
)
def test_a_flaw_on_one_rank_fails(rank_one, words):
    verdict = judge([records(healthy(), rank_one)])
    assert verdict.status == "failed"
    assert words in verdict.detail
    assert "rank 1" in verdict.detail


@pytest.mark.parametrize("more", [[], ["norm.weight"]])
def test_a_known_uninitialised_parameter_hides_no_other(more):
    known = [f"layers.{layer}.moe.router.gate.bias" for layer in range(12)]
    flaw = find_flaw(records(changed(healthy()[:4], Start, blank=known + more)))
    signature = load_defects()["router-bias-never-initialised"].signature["error"]
    assert bool(re.search(signature, flaw.text)) == (not more)


@pytest.mark.parametrize(("expected", "status"), [([1, 2], "passed"), ([2], "failed"), ([1, 2, 3], "failed")])
def test_expected_steps_are_exactly_those_taken(expected, status):
    assert judge([records(healthy())], [expected]).status == status


@pytest.mark.parametrize(
    ("at_the_end", "loss", "named"), [(("rope",), 6.0, True), ((), float("nan"), True), ((), 6.0, False)]
)
def test_a_buffer_that_nothing_fills_in_time_is_named(at_the_end, loss, named):
    events = changed(changed(healthy(), Start, blank_buffers=("rope",)), End, blank_buffers=at_the_end)
    flaw = find_flaw(records(changed(events, Step, loss=loss)))
    assert flaw.text.endswith("NaN: rope") if named else flaw is None


def test_the_launchers_exit_code_counts_even_if_the_records_are_clean():
    assert find_flaw(records(healthy(), exit_code=1)).kind == "crash"


def test_the_earliest_error_is_the_cause():
    late, early = (Error(f"E{time}", time) for time in (2, 1))
    assert find_flaw(records([late], [early], exit_code=1)).text == "rank 1 raised E1"


def test_a_nan_outranks_the_crash_that_follows_it():
    events = [
        *healthy()[:4],
        step(1, loss=float("nan")),
        Error("port in use", 1),
    ]
    assert find_flaw(records(events, exit_code=1)).kind == "numerics"
