import itertools
import math
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.cases.arguments import parse_overrides
from titancheck.cases.matrix import DEGREES, TINY, Model, layout_matrix, pairwise_cover, valid_mixes
from titancheck.errors import UsageError

models = st.builds(
    Model,
    name=st.sampled_from(["llama3", "qwen3"]),
    flavor=st.just("any"),
    kv_heads=st.sampled_from([1, 2, 6, 8]),
    layers=st.integers(1, 8),
    experts=st.sampled_from([0, 3, 4]),
    seq_len=st.sampled_from([12, 64]),
)
quick = settings(max_examples=15, derandomize=True, deadline=None)


def pairs_in(mixes):
    rows = (
        [(k, v > 1 if k in DEGREES else v) for k, v in asdict(mix).items() if v is not None] for mix in mixes
    )
    return {pair for row in rows for pair in itertools.combinations(row, 2)}


@quick
@given(models, st.integers(2, 6))
def test_the_cover_has_every_possible_pair_and_every_degree(model, ngpu):
    mixes = list(valid_mixes(model, ngpu))
    cover = pairwise_cover(mixes)
    assert set(cover) <= set(mixes)
    assert pairs_in(cover) == pairs_in(mixes)
    for degree in DEGREES:
        assert {getattr(mix, degree) for mix in cover} == {getattr(mix, degree) for mix in mixes}


@quick
@given(models, st.integers(2, 6))
def test_every_case_fits_the_model_and_the_ranks(model, ngpu):
    cases = layout_matrix(model, ngpu)
    assert len({case.test_name for case in cases}) == len(cases)
    for case in cases:
        given_ = {o.key.partition(".")[2]: o.values for o in parse_overrides(case.override_args[0])}
        replicate, shard, cp, tp, pp, ep = (int(given_[option][0]) for option in DEGREES.values())
        local, whole = int(given_["local_batch_size"][0]), int(given_["global_batch_size"][0])
        assert math.prod([replicate, shard, cp, tp, pp]) == case.ngpu == ngpu
        assert model.kv_heads % tp == model.seq_len % (2 * tp * cp) == (shard * cp * tp) % ep == 0
        assert ep == 1 or (model.experts and model.experts % ep == 0)
        assert whole // (local * replicate * shard) == (2 if "accumulate" in case.test_name else 1)
        assert pp == 1 or (model.name == "llama3" and local >= 2 * pp and pp <= model.layers + 2)
        microbatch = int(given_.get("pipeline_parallel_microbatch_size", [1])[0])
        assert pp == 1 or local == microbatch * 2 * pp
        assert case.checks == ["parity", "default"]  # `replicas` by name would fail a layout that has none


def test_the_cover_is_a_small_part_of_all_mixes():
    assert len(layout_matrix("llama3", 4)) * 5 < len(list(valid_mixes(TINY["llama3"], 4)))


@pytest.mark.parametrize(
    ("model", "ngpu", "message"),
    [
        ("lama3", 4, "Did you mean 'llama3'"),
        ("llama3", 1, "2 ranks or more"),
        ("llama3", 4, "accepts no layout"),
    ],
)
def test_bad_requests_name_the_fix(model, ngpu, message):
    with pytest.raises(UsageError, match=message):
        layout_matrix(model, ngpu, where=lambda mix: mix.ep > 1)
