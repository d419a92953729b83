"""The metrics and effects checks, on records of torch's own optimizer, scheduler and clipping."""

from dataclasses import replace

import pytest
import torch
from fake_records import LAYOUT, records, step
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.checks import effects, metrics
from titancheck.checks.defects import Defect
from titancheck.checks.effects import model
from titancheck.checks.effects.definitions import DECAYS, factor_at
from titancheck.checks.findings import Findings
from titancheck.worker.protocol import (
    Adam,
    Batch,
    Built,
    Declared,
    End,
    Moved,
    Resolved,
    RunConfig,
    Saved,
    Schedule,
    Start,
    Update,
    Validation,
)

SCHEDULE = Schedule(3, 2, None, "linear", 0.1)
CONFIG = RunConfig(3, types=("float32",) * 2, reduce_type="float32", max_norm=1.0, schedule=SCHEDULE)
ADAM = Adam(1e-3, (0.9, 0.95), 1e-8, 0.1, True, False)
DECLARED = Declared({"w": ADAM}, 1e-3, {"w": "float32"}, ())


def rank(
    data_rank=0, decay=0.1, beta=0.9, max_norm=1.0, rates=(0.5, 1, 1), bias=(-1e-3, 1e-3), half=False, **more
):
    """One of two ranks that hold copies of one weight. `more` replaces fields of any record."""
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(16))
    optimizer = torch.optim.AdamW([weight], betas=(beta, 0.95), weight_decay=decay)
    built = Built(LAYOUT, data_rank=data_rank, sizes={"w": 16}, claimed_parameters=16)
    events = [Resolved(CONFIG, {}), built, DECLARED, Start(0)]
    for at, rate in enumerate(rates, 1):
        optimizer.param_groups[0]["lr"] = lr = 1e-3 * rate
        weight.grad = torch.randn(16).bfloat16().float() if half else torch.randn(16)
        before, gradient = tuple(weight.tolist()), tuple(weight.grad.tolist())
        norm = float(torch.nn.utils.clip_grad_norm_(weight, max_norm))
        optimizer.step()
        moved = Moved("", before, tuple(weight.tolist()), gradient, tuple(weight.grad.tolist()), norm**2)
        # The first rank has 30 labels with a mean loss of 4, and the second 10 with a mean of 8.
        others = {"n_tokens_seen": 128 * at, "lr": lr}
        events += [
            Batch(at, (), 64, (30, 10)[data_rank]),
            step(
                at,
                local_loss=(3.0, 2.0)[data_rank],
                loss=5.0,
                largest_loss=8.0,
                grad_norm=norm,
                lr=(lr,),
                others=others,
            ),
            Update(
                at,
                {"w": moved},
                {"moe": Moved("", (0, 0), bias)},
                {"moe": ((9, 1), (2, 3))[data_rank]},
                "float32",
            ),
            Validation(at, 5.0, (120.0, 80.0)[data_rank], (30, 10)[data_rank], "same"),
        ]
    events += [Saved({"float32": 1}, {}), End(3)]
    return [replace(one, **more.get(type(one).__name__, {})) for one in events]


def found_by(check, **faults):
    run = records(rank(0, **faults), rank(1, **faults))
    found = check.find(run)
    if check is effects:
        assert effects.steps.clipping(run, found)
    return found


@pytest.mark.parametrize(("check", "judged"), [(metrics, 8), (effects, 8)])
def test_a_faithful_run_passes_every_part(check, judged):
    found = found_by(check, Resolved={"config": replace(CONFIG, export_type="float32")})
    assert (found.wrong, len(found.right)) == ({}, judged)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"Step": {"loss": 6.0}}, "the loss is reported as 6, and is 5"),
        ({"Step": {"loss": 2.5}}, "= 1 / data_parallel_shard_degree"),
        ({"Step": {"largest_loss": 4.0}}, "the largest rank's loss is reported as 4, and is 8"),
        ({"Step": {"grad_norm": 1.0}}, "the gradient norm is reported as 1"),
        ({"Step": {"others": {"n_tokens_seen": 128}}}, "tokens seen is reported as 128, and is 256"),
        ({"Step": {"others": {"lr/AdamW": 1e-3}}}, "the step used 0.0005"),
        ({"Built": {"claimed_parameters": 8}}, "the parameter count is reported as 8"),
        ({"Validation": {"loss": 6.0}}, "the validation loss is reported as 6, and is 5"),
    ],
)
def test_each_wrong_number_is_named(fault, words):
    (flaw,) = found_by(metrics, **fault).wrong
    assert words in flaw


LOADS = replace(CONFIG, export_type="float32", loads_weights=True)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"decay": 0}, "get no weight decay"),
        ({"beta": 0.89}, "do not move as Adam"),
        ({"max_norm": 2.0}, "a max_norm of 1, the gradient of w was multiplied by"),
        ({"rates": (1 / 3, 2 / 3, 1)}, "the schedule gives 0.0005"),
        ({"bias": (0, 0)}, "does not move"),
        ({"bias": (1e-3, -1e-3)}, "does not follow the tokens"),
        ({"half": True}, "rounded to 16 bits"),
        ({"Update": {"compute_type": "bfloat16"}}, "the model computed in bfloat16"),
        ({"Saved": {"types": {"bfloat16": 1}}}, "the last checkpoint holds bfloat16"),
        ({"Declared": {"frozen": ("w",)}}, "the frozen parameter w changed"),
        ({"Declared": {"not_loaded": ("w",)}}, "were drawn afresh: w"),
        ({"Declared": {"changed_after_loading": ("w",)}}, "between loading and the first step"),
        ({"Built": {"converters": {"a": True, "b": False}}}, "b replaced nothing"),
    ],
)
def test_each_missing_effect_is_named(fault, words):
    (flaw,) = found_by(effects, Resolved={"config": LOADS}, **fault).wrong
    assert words in flaw


@pytest.mark.parametrize(("more", "status"), [({}, "known_defect"), ({"loss": 6.0}, "failed")])
def test_a_known_finding_excuses_no_other(more, status):
    defect = Defect(
        id="a", summary="b", package="torch", versions="==1", signature={"finding": "^the largest"}
    )
    found = found_by(metrics, Step={"largest_loss": 4.0, **more})
    assert found.verdict("metrics", [defect]).status == status


@settings(derandomize=True, max_examples=200)
@given(
    st.builds(
        Schedule,
        st.integers(1, 40),
        st.integers(0, 50),
        st.none() | st.floats(0, 1),
        st.sampled_from(list(DECAYS)),
        st.floats(0, 1),
    )
)
def test_a_schedule_rises_to_its_peak_and_falls_no_lower_than_its_floor(schedule):
    factors = [factor_at(schedule, at) for at in range(1, schedule.total_steps + 1)]
    peak = factors.index(max(factors))
    assert factors[peak] == pytest.approx(1)
    assert factors[: peak + 1] == sorted(factors[: peak + 1])
    assert factors[peak:] == sorted(factors[peak:], reverse=True)
    assert factors[-1] >= schedule.least_factor - 1e-12


@pytest.mark.parametrize(("tokens", "flaws"), [(32, 0), (64, 1)])
def test_context_parallelism_must_split_the_sequence(tokens, flaws):
    head = [Resolved(replace(CONFIG, seq_len=8, local_batch=8), {}), Built(LAYOUT | {"cp": 2})]
    found = Findings()
    model.split_sequence(records([*head, *(Update(at, {}, {}, {}, tokens=tokens) for at in (1, 2))]), found)
    assert (len(found.wrong), len(found.right)) == (flaws, 1 - flaws)


@pytest.mark.parametrize(
    ("loads", "flaws"),
    [([(99, 99, 0), (90, 90, 0)], 1), ([(99, 99, 0), (0, 90, 90)], 0), ([(9, 9, 0), (9, 9, 0)], 0)],
)
def test_the_same_experts_must_not_stay_idle(loads, flaws):
    found = Findings()
    model.reach_experts(records([Update(at, {}, {}, {"moe": one}) for at, one in enumerate(loads, 1)]), found)
    assert len(found.wrong) == flaws


def test_a_converter_must_keep_a_norms_epsilon():
    found = Findings()
    model.keep_epsilons(
        *(records([replace(DECLARED, epsilons={"norm": one})]) for one in (1e-6, 1e-5)), found
    )
    assert list(found.wrong) == ["a converter changes the epsilon of norm from 1e-05 to 1e-06"]
