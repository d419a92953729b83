import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.plan import twins
from titancheck.plan.preflight.titan import SHORT_NAMES
from titancheck.plan.standing_in import stand_ins_for


@settings(derandomize=True)
@given(st.sets(st.sampled_from(["dp_replicate", "cp", "tp", "pp", "ep"])), st.sampled_from([4, 6, 8, 16, 32]))
def test_a_few_twins_cover_every_pair_within_the_ranks(others, most):
    on = tuple(name for name in twins.DEGREES if name in {"dp_shard", *others})
    found = twins.layouts(on, most)
    assert all(twins.ranks_of(one) <= most for one in found)
    assert set().union(*map(twins.parts, found)) == twins.parts(on)
    assert found == [on] if twins.ranks_of(on) <= most else len(found) <= 10


def test_experts_are_never_split_without_ranks_to_borrow():
    assert twins.layouts(("dp_shard", "pp", "ep"), 2) == [("dp_shard", "ep"), ("pp",)]


@pytest.mark.parametrize(
    ("degrees", "world"),
    [({"tp": 4, "cp": 8, "ep": 64}, 64), ({"tp": 4, "ep": 128}, 128), ({}, 2), ({"dp_shard": 3, "pp": 2}, 6)],
)
def test_the_least_world_holds_every_degree(degrees, world):
    config = {SHORT_NAMES[name]: size for name, size in ({"dp_shard": -1} | degrees).items()}
    assert twins.least_world(config) == world


def test_a_converter_is_dropped_only_on_a_cpu_and_named():
    config = {"model.converters": ["npu_gmm", "npu_mhc_pre"], "compile.enable": False}
    assert stand_ins_for(config, "npu").settings == {}
    found = stand_ins_for(config, "cpu")
    assert found.settings == {"model.converters": ["npu_gmm"]}
    assert "npu_mhc_pre" in found.unshown[-1]
