import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck import OverrideDefinitions
from titancheck.cases.shard import families, parse_shard, shard
from titancheck.errors import UsageError


def case(name, **fields):
    return OverrideDefinitions([[]], name, name, **fields)


def split(cases, durations, count):
    return [{one.test_name for one in shard(cases, durations, i + 1, count)} for i in range(count)]


@st.composite
def suites(draw):
    names = [f"c{number}" for number in range(draw(st.integers(1, 12)))]
    needs = [draw(st.lists(st.sampled_from(names[:n]), max_size=1)) if n else [] for n in range(len(names))]
    cases = [case(name, needs=need) for name, need in zip(names, needs, strict=True)]
    return cases, {name: draw(st.integers(0, 300)) for name in names}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(suites(), st.integers(1, 5), st.randoms())
def test_shards_partition_evenly_keep_needs_together_and_ignore_order(suite, count, random):
    cases, durations = suite
    shards = split(cases, durations, count)
    assert sorted(name for names in shards for name in names) == sorted(durations)
    assert all(set(one.needs) <= names for names in shards for one in cases if one.test_name in names)
    assert split(random.sample(cases, len(cases)), durations, count) == shards
    loads = [sum(durations[name] + 0.1 for name in names) for names in shards]
    heaviest = max(sum(durations[name] + 0.1 for name in family) for family in families(cases))
    assert max(loads) - min(loads) <= heaviest + 1e-6


def test_one_long_case_is_weighed_against_many_short_ones():
    assert split([*map(case, "abcd")], {"a": 1, "b": 1, "c": 3, "d": 1}, 2) == [{"c"}, {"a", "b", "d"}]


def test_without_durations_disabled_cases_do_not_fill_a_shard():
    cases = [case("a"), case("b", disabled=True), case("c"), case("d", disabled=True)]
    assert [names & {"a", "c"} for names in split(cases, {}, 2)] == [{"a"}, {"c"}]


def test_parse():
    assert parse_shard("2/4") == (2, 4)


@pytest.mark.parametrize("text", ["", "1", "0/2", "3/2", "1/0", "-1/2", "a/b", "1/2/3", "1.0/2", "²/4"])
def test_a_bad_shard_is_a_usage_error(text):
    with pytest.raises(UsageError, match="I from 1 to N"):
        parse_shard(text)
