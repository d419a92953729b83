import pytest

from titancheck import OverrideDefinitions
from titancheck.cases.durations import expected_seconds, load_durations, save_durations
from titancheck.errors import UsageError


def test_saving_keeps_other_cases(tmp_path):
    path = tmp_path / "cases.durations.json"
    assert load_durations(path) == {}
    save_durations(path, {"a": 1.26, "b": 2})
    save_durations(path, {"b": 3})
    assert load_durations(path) == {"a": 1.3, "b": 3}


@pytest.mark.parametrize(
    "text",
    [
        "<<<<<<< HEAD",
        "[]",
        '{"a": 1}',
        '{"format": 2, "seconds": {}}',
        '{"format": 1, "seconds": {"a": NaN}}',
    ],
)
def test_a_file_that_is_not_ours_is_neither_used_nor_replaced(tmp_path, text):
    path = tmp_path / "cases.durations.json"
    path.write_text(text)
    with pytest.raises(UsageError, match=r"--save-durations|Upgrade"):
        save_durations(path, {"a": 1})
    assert path.read_text() == text


def test_a_new_case_is_guessed_at_the_rate_of_the_others():
    cases = [OverrideDefinitions([[]], "", "old"), OverrideDefinitions([[], []], "", "new")]
    assert expected_seconds(cases, {"old": 7, "gone": 900}) == {"old": 7, "new": 14}
