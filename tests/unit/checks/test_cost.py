import pytest
from fake_records import records, step

from titancheck.checks.cost import QUANTITIES, rises, slower


def counts(**more):
    return {quantity: {"layers.*.attention": 100.0, "": 100.0} for quantity in QUANTITIES} | more


def test_a_rise_of_over_five_percent_names_its_module():
    assert rises(counts(host_reads={"layers.*.attention": 100, "": 110}), counts()) == []
    (found,) = rises(counts(host_reads={"layers.*.attention": 100, "": 90, "norm": 21}), counts())
    assert found.endswith("21 more in norm")


@pytest.mark.parametrize(
    ("times", "is_slower"),
    [((9, 1.2, 1.21, 1.19), True), ((9, 1.04, 1.04, 1.04), False), ((9, 1.2, 0.8, 1.6), False)],
)
def test_step_time_is_held_to_its_own_spread(times, is_slower):
    ours, theirs = (
        records([step(at, seconds=one) for at, one in enumerate(each, 1)])
        for each in (times, (1, 1, 1.01, 0.99))
    )
    assert bool(slower(ours, theirs)) == is_slower
