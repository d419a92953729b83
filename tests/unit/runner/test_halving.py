import math

from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.runner.halving import first_bad


@settings(derandomize=True)
@given(st.integers(1, 70), st.data())
def test_it_finds_the_commit_and_asks_about_none_twice(count, data):
    guilty = data.draw(st.integers(0, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1))) - {count - 1}
    asked = []

    def is_bad(commit):
        asked.append(commit)
        return None if commit in broken else commit >= guilty

    *unsure, known = first_bad(range(count), is_bad)
    assert guilty in (*unsure, known)
    assert set(unsure) <= broken
    assert known == min(set(range(guilty, count)) - broken)
    assert len(asked) == len(set(asked))
    assert broken or len(asked) <= math.ceil(math.log2(count))
