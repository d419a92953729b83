"""A failed comparison names the faulty module, and the faulty line in it."""

import re
import tomllib
from pathlib import Path

import planting
import pytest
from planting import SMALL, copy_of_trainer, run_cases

from titancheck import OverrideDefinitions

FAULTS = tomllib.loads(Path(planting.__file__).with_name("blame.toml").read_text())


def planted(folder, name, fault):
    package = "torchtitan_npu" if fault.get("npu") else "torchtitan"
    copy = copy_of_trainer(folder / name, fault["edits"], package=package)
    with (copy / package / fault["edits"][0][0]).open("a") as file:
        file.write(f"\n\n{fault.get('end', '')}")
    return OverrideDefinitions(
        [[SMALL, *fault.get("arguments", [])]],
        test_name=name,
        ngpu=fault.get("ranks", 1),
        checks=[fault["check"]],
        stack=package.replace("_", "-"),
        env_vars={"PYTHONPATH": str(copy)},
    )


@pytest.fixture(scope="module")
def details(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blame")
    _, cases = run_cases(folder, [planted(folder, *item) for item in FAULTS.items()])
    assert {case["status"] for case in cases.values()} == {"failed"}
    return {name: cases[name]["checks"][fault["check"]]["detail"] for name, fault in FAULTS.items()}


@pytest.mark.parametrize("name", FAULTS)
def test_the_module_is_named(details, name):
    named = re.search(r"first module to depart: ([\w.]+)", details[name])
    assert named and f"{named[1]}.".startswith(f"{FAULTS[name]['module']}."), details[name]


@pytest.mark.parametrize("name", FAULTS)
def test_the_line_is_named(details, name):
    assert re.search(r"first operator to differ: .* at \S+\.py:\d+\n.*# here", details[name]), details[name]


def test_the_wrong_parameters_are_told_from_the_right_ones(details):
    assert "wrong: w1.weight; right: w2.weight, w3.weight" in details["swiglu_backward_of_the_gate"]
