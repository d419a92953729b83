import numpy as np
import pytest
from fake_records import built, records, resolved, step

from titancheck.checks.comparison.compare import compare, measure_noise
from titancheck.checks.comparison.conclude import Sides, conclude
from titancheck.checks.comparison.explain import explain
from titancheck.checks.defects import Defect, load_defects
from titancheck.checks.noise import BFLOAT16, FLOAT32
from titancheck.worker.protocol import Stored, Tensors

TRUTH = {name: np.random.default_rng(seed).normal(size=32) for seed, name in enumerate("abc")}


@pytest.fixture
def launch(tmp_path_factory):
    def write(*ranks, loss=6.0, bias=1, number=1, update=1):
        """One step. Each rank is a shard key and its gradients by name."""
        folder, events = tmp_path_factory.mktemp("run"), []
        for rank, (key, gradients) in enumerate(ranks):
            once = TRUTH["a"] * (key != "1")
            kept = [("gradient", *pair) for pair in gradients.items()]
            kept += [("update", "a", once * update), ("bias update", "bias", once * bias)]
            index = tuple(Stored(kind, name, key, (32,), 32) for kind, name, _ in kept)
            np.save(folder / f"rank{rank}.step{number}.npy", np.concatenate([values for *_, values in kept]))
            events.append([resolved(), built(), step(number, loss=loss), Tensors(number, index, 512)])
        return records(*events, folder=folder)

    return write


@pytest.fixture
def judge(launch):
    def run(ours, twin_error=3e-7):
        reference = launch(("", TRUTH))
        tolerances = measure_noise(launch(("", scaled(1 + twin_error))), reference, FLOAT32)
        found = compare(ours, reference, tolerances)
        return explain(found, ours, reference, "the reference") if found.first_step else "agrees"

    return run


def listed(**signature):
    return Defect(id="leak", summary="It leaks", package="torchtitan", versions="==1", signature=signature)


def sides(ours, reference, without=None):
    """`without` is the pair that a launch with a defect taken out gives."""
    return Sides(
        "parity",
        "the reference",
        lambda **changed: without[0] if changed else ours,
        lambda **changed: without[1] if changed else reference,
    )


def scaled(factor, only="abc"):
    return {name: values * factor if name in only else values for name, values in TRUTH.items()}


def test_shards_add_up_to_the_reference(launch, judge):
    low = np.arange(32) < 16
    assert judge(launch(("0", scaled(low)), ("1", scaled(~low)))) == "agrees"


def test_one_percent_in_one_parameter_fails_however_noisy_the_twin(launch, judge):
    assert "1 of 3 gradients" in judge(launch(("", scaled(1.01, "b"))), twin_error=0.5)


def test_every_copy_is_compared(launch, judge):
    assert "parameters: c" in judge(launch(("", TRUTH), ("", scaled(1.01, "c"))))


@pytest.mark.parametrize(
    ("factor", "words"), [(512, "512 = the step's token count"), (0.5, "1 / data_parallel_shard_degree")]
)
def test_a_common_factor_is_named(launch, judge, factor, words):
    assert words in judge(launch(("", scaled(factor))))


@pytest.mark.parametrize(
    ("gradients", "words"),
    [
        ({"a": TRUTH["a"], "b": TRUTH["b"]}, "missing in the case: c"),
        (TRUTH | {"d": TRUTH["a"]}, "missing in the reference: d"),
        (scaled(np.nan, "a"), "1 of 3 gradients"),
        (scaled(0), "all 3 gradients"),
    ],
)
def test_what_cannot_be_compared_fails(launch, judge, gradients, words):
    assert words in judge(launch(("", gradients)))


def test_the_reported_loss_counts(launch, judge):
    assert "the reported loss" in judge(launch(("", TRUTH), loss=6.01))


@pytest.mark.parametrize(
    ("wrong", "more", "confined"),
    [
        ("b", {}, True),
        ("bc", {}, False),
        ("c", {}, False),
        ("b", {"loss": 7.0}, False),
        ("b", {"bias": -1}, False),
    ],
)
def test_a_defect_in_some_gradients_excuses_no_others(launch, wrong, more, confined):
    reference = launch(("", TRUTH))
    tolerances = measure_noise(reference, reference, FLOAT32)
    assert compare(launch(("", scaled(2, wrong)), **more), reference, tolerances).confined_to("b") == confined


@pytest.mark.parametrize(
    ("number", "bias", "factor", "is_listed", "status"),
    [
        (1, -1, 1, True, "known_defect"),
        (1, 1, 1, True, "passed"),
        (1, -1, 1, False, "failed"),
        (2, -1, 1, True, "failed"),
        (1, -1, 1.01, True, "failed"),
    ],
)
def test_shape_inference_excuses_only_the_first_bias_update(launch, number, bias, factor, is_listed, status):
    reference = launch(("", TRUTH), number=number)
    ours = launch(("", scaled(factor, "b")), bias=bias, number=number)
    found = compare(ours, reference, measure_noise(reference, reference, FLOAT32))
    defects = [load_defects()["pp-shape-inference-counts-tokens"]] * is_listed
    assert conclude(found, sides(ours, reference), defects, must_show=True).status == status


@pytest.mark.parametrize(("update", "status"), [(1, "known_defect"), (1.01, "failed")])
def test_a_defect_in_some_gradients_excuses_no_other_update(launch, update, status):
    reference, ours = launch(("", TRUTH)), launch(("", scaled(2, "b")))
    found = compare(ours, reference, measure_noise(reference, reference, FLOAT32))
    without = launch(("", scaled(0, "b")), update=update), launch(("", scaled(0, "b")))
    assert (
        conclude(found, sides(ours, reference, without), [listed(wrong_gradients="b")], True).status == status
    )


@pytest.mark.parametrize(
    ("signature", "loss", "further", "status"),
    [
        ("wrong_backward", 6.0, 1, "known_defect"),
        ("wrong_backward", 6.0, 1.01, "failed"),
        ("wrong_backward", 6.1, 1, "failed"),
        ("wrong_forward", 6.1, 1, "known_defect"),
        ("wrong_forward", 6.1, 1.01, "failed"),
    ],
)
def test_a_further_fault_shows_behind_a_defect_that_reaches_every_gradient(
    launch, signature, loss, further, status
):
    reference, ours = launch(("", TRUTH)), launch(("", scaled(2)), loss=loss)
    found = compare(ours, reference, measure_noise(reference, reference, FLOAT32))
    without = launch(("", scaled(further, "c"))), reference
    assert (
        conclude(found, sides(ours, reference, without), [listed(**{signature: "b"})], True).status == status
    )


def noisy(level, factor=1.0, seed=0):
    """Noise at right angles to each gradient, which leaves its scale as it is."""
    noise = {name: np.random.default_rng([seed, ord(name)]).normal(size=32) for name in TRUTH}
    across = {name: noise[name] - one * (noise[name] @ one) / (one @ one) for name, one in TRUTH.items()}
    return {name: values + level * across[name] for name, values in scaled(factor, "b").items()}


@pytest.mark.parametrize(
    ("twin", "ours", "status", "words"),
    [
        (noisy(0.08), noisy(0.05, seed=1), "passed", "agree"),
        (noisy(0.08), noisy(0.05, 0.97, seed=1), "failed", "b is 0.970 × as large"),
        (noisy(0.08, 1.07), noisy(0.07, seed=1), "failed", "too noisy to judge"),
        (noisy(0.08, 1.07), noisy(0.001, seed=1), "passed", "agree"),
    ],
    ids=["rounding", "three percent", "five could hide", "only the twin is noisy"],
)
def test_in_16_bits_scale_is_judged_apart_from_direction(launch, twin, ours, status, words):
    reference, case = launch(("", TRUTH)), launch(("", ours))
    found = compare(case, reference, measure_noise(launch(("", twin)), reference, BFLOAT16))
    verdict = conclude(found, sides(case, reference), [], True)
    assert (verdict.status, words in verdict.detail) == (status, True)


@pytest.mark.parametrize(("wrong", "named"), [("bc", True), ("c", False)])
def test_a_defect_that_spreads_is_named_and_excuses_nothing(launch, wrong, named):
    reference, ours = launch(("", TRUTH)), launch(("", scaled(2, wrong)))
    found = compare(ours, reference, measure_noise(reference, reference, FLOAT32))
    defect = listed(spreads_from="b")
    verdict = conclude(found, sides(ours, reference), [defect], must_show=True)
    assert (verdict.status, "may be the known defect leak" in verdict.detail) == ("failed", named)
