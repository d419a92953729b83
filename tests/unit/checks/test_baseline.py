import json
from pathlib import Path

import pytest

from titancheck.checks.baseline import compare
from titancheck.checks.baseline_file import load, save
from titancheck.errors import UsageError

FORMAT_1 = Path(__file__).with_name("baseline_format_1.json")  # frozen: every later release must open it


def test_format_1_opens_whole_and_is_written_as_format_2(tmp_path):
    save(tmp_path / "b.json", load(FORMAT_1))
    assert load(tmp_path / "b.json") == json.loads(FORMAT_1.read_text()) | {"format": 2, "counts": {}}


@pytest.mark.parametrize(
    ("factor", "status"),
    [(1, "passed"), (1 + 1e-6, "passed"), (1 + 1e-5, "failed"), (float("nan"), "failed")],
)
def test_curves_are_held_to_the_recorded_tolerance(factor, status):
    now = load(FORMAT_1)
    now["steps"][1]["grad_norm"] *= factor
    assert compare(now, load(FORMAT_1)).status == status


def test_another_environment_fails_even_with_equal_curves():
    now = load(FORMAT_1)
    now["environment"]["torch"] = "2.14.0"
    verdict = compare(now, load(FORMAT_1))
    assert verdict.status == "failed"
    assert "another environment: torch 2.13.0, now 2.14.0" in verdict.detail


def test_fewer_steps_fail():
    now = load(FORMAT_1)
    now["steps"].pop()
    assert compare(now, load(FORMAT_1)).status == "failed"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 3', "Upgrade"),
        ("2.4e-06", "null", "damaged"),
        ("2.4e-06", "Infinity", "a finite number"),
        ("2.4e-06", "2.4e06", "0.4 at most"),
        ("1.1875", "Infinity", "a finite number"),
        ("]", "", "not valid JSON"),
        ("1.1875", '"x"', "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, words):
    (tmp_path / "b.json").write_text(FORMAT_1.read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        load(tmp_path / "b.json")


def test_a_strangers_file_is_not_overwritten(tmp_path):
    (tmp_path / "b.json").write_text("{}")
    with pytest.raises(UsageError, match="not written by titancheck"):
        save(tmp_path / "b.json", load(FORMAT_1))
