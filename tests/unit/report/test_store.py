import json
import math

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.report import store
from titancheck.report.clean import clean, clean_case
from titancheck.report.model import STATUSES, CaseResult, Results
from titancheck.triage.diagnosis import Diagnosis


def test_format_1_still_opens(sample):
    cases = {case.name: case for case in sample.cases}
    assert (sample.suite, sample.complete, sample.environment["backend"]) == ("core", True, "cpu")
    assert {case.status for case in sample.cases} == set(STATUSES)
    assert (cases["pretrain"].triage.kind, cases["pretrain"].triage.rank) == ("out_of_memory", 1)
    assert cases["tp"].attempts[0].triage.transient
    assert cases["fsdp"].spans[0].devices == (0, 1)
    assert cases["fsdp"].evidence.emulated == ("npu_rms_norm",)
    assert cases["ddp"].checks[1].step == 1


def test_round_trip_and_public_shape(sample, tmp_path):
    store.save(sample, tmp_path)
    assert store.load(tmp_path) == sample
    content = json.loads((tmp_path / "results.json").read_text())
    assert content["format"] == 1
    assert content["cases"][0]["triage"] is None
    assert content["cases"][2]["triage"]["class"] == "out_of_memory"
    assert {"name", "status", "detail"} <= content["cases"][0]["checks"][0].keys()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.text(), st.sampled_from(STATUSES), st.floats(0, 1e9), st.none() | st.integers(0, 99))
def test_any_case_survives_json(text, status, seconds, rank):
    case = CaseResult(
        text, status, seconds, (Verdict(text, "failed", text),), Diagnosis("code", text, "", rank)
    )
    assert store.case_from_json(
        json.loads(json.dumps(store.case_to_json(case), allow_nan=False))
    ) == clean_case(case)


def test_json_stays_strict(tmp_path):
    data = {"values": [math.nan, -math.inf, numpy.float32("inf"), numpy.arange(2)]}
    store.save(
        clean(
            Results("s", cases=(CaseResult("a", "failed", checks=(Verdict("c", "failed", "", data=data),)),))
        ),
        tmp_path,
    )
    content = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert content["cases"][0]["checks"][0]["data"] == {"values": ["NaN", "-Infinity", "Infinity", [0, 1]]}


def test_unknown_keys_are_ignored_and_silence_is_not_completion(tmp_path):
    (tmp_path / "results.json").write_text(
        '{"format": 1, "x": 1, "cases": [{"name": "a", "status": "passed", "y": 2}]}'
    )
    assert store.load(tmp_path) == Results(tmp_path.name, cases=(CaseResult("a", "passed"),), complete=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "'format' is 2.*Upgrade"),
        ('{"format": 1, "cases": [{"na', "not valid JSON"),
        ("", "not valid JSON"),
        pytest.param(
            '{"format": 1, "cases": [], "x": ' + "[" * 700 + "]" * 700 + "}", "not valid JSON", id="deep"
        ),
        ("[]", "must be a table"),
        ('{"format": 1}', "'cases' is missing"),
        ('{"format": 1, "cases": [{"name": "a"}]}', r"in cases\.0, 'status' is missing"),
        ('{"format": 1, "cases": [{"name": "a", "status": "fine"}]}', "'fine' is an unknown status"),
        ('{"format": 1, "cases": [], "complete": "false"}', "'complete' is 'false'"),
        ('{"format": 1, "cases": [], "shard": [1]}', "shard"),
    ],
)
def test_damaged_or_newer(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        store.load(tmp_path)
