import re

import pytest
from fake_records import healthy, records, step

from titancheck.checks.completes import find_flaw, judge
from titancheck.checks.defects import load_defects


def changed(events, kind, **fields):
    return [event | fields if event["event"] == kind else event for event in events]


def test_a_healthy_run_passes_with_its_curve():
    verdict = judge([records(healthy(), healthy())])
    assert (verdict.status, verdict.data["curves"]["case"]["steps"]) == ("passed", [1, 2])


@pytest.mark.parametrize(
    ("rank_one", "words"),
    [
        ([], "before it built a trainer"),
        (healthy()[:1], "before training began"),
        (healthy()[:3], "after 1 of 2 steps"),
        (healthy()[:4], "without finishing"),
        (healthy(first=2), "took no step"),
        (changed(healthy()[:2], "start", blank=["w"]), "never initialised"),
        (changed(healthy(), "end", changed=0), "the weights that it started with"),
        (changed(healthy(), "end", not_finite=["w"]), "weights are not finite"),
        (changed(healthy(), "step", local_loss=float("nan")), "the loss is nan"),
        (changed(healthy(), "step", grad_norm=float("inf")), "the gradient norm is inf"),
        (changed(healthy(), "step", grad_norm=None), "no gradient norm"),
        (changed(healthy(), "exit", code=3), "exited with code 3"),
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
    flaw = find_flaw(records(changed(healthy()[:2], "start", blank=known + more)))
    signature = load_defects()["router-bias-never-initialised"].signature["error"]
    assert bool(re.search(signature, flaw.text)) == (not more)


def test_the_launchers_exit_code_counts_even_if_the_records_are_clean():
    assert find_flaw(records(healthy(), exit_code=1)).kind == "crash"


def test_the_earliest_error_is_the_cause():
    late, early = ({"event": "error", "time": time, "text": f"E{time}"} for time in (2, 1))
    assert find_flaw(records([late], [early], exit_code=1)).text == "rank 1 raised E1"


def test_a_nan_outranks_the_crash_that_follows_it():
    events = [
        *healthy()[:2],
        step(1, loss=float("nan")),
        {"event": "error", "time": 1, "text": "port in use"},
    ]
    assert find_flaw(records(events, exit_code=1)).kind == "numerics"
