"""A failed comparison names the faulty module, and the faulty line in it."""

from pathlib import Path

import blaming
import pytest

FAULTS = blaming.faults_in(Path(blaming.__file__).with_name("blame.toml"))


@pytest.fixture(scope="module")
def details(tmp_path_factory):
    return blaming.run(tmp_path_factory.mktemp("blame"), FAULTS)


@pytest.mark.parametrize("name", FAULTS)
def test_the_module_and_the_line_are_named(details, name):
    assert blaming.names_the_module(details[name], FAULTS[name]), details[name]
    assert blaming.names_the_line(details[name]), details[name]


def test_the_wrong_parameters_are_told_from_the_right_ones(details):
    assert "wrong: w1.weight; right: w2.weight, w3.weight" in details["swiglu_backward_of_the_gate"]
