import importlib
from pathlib import Path

import pytest


@pytest.fixture
def install(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    return importlib.import_module("install")


def stack_in(install, commands):
    return [[name for name in map(install.pins.name_of, one) if name in install.STACK] for one in commands]


def test_without_cann_torchtitan_npu_comes_without_torch_npu(install):
    commands = install.plan(["sft"], {}, cann=False)
    assert list(map(sorted, stack_in(install, commands))) == [["torch", "torchtitan"], ["torchtitan-npu"]]
    assert commands[0][-1] == ".[dev,sft]" and commands[1][0] == "--no-deps"


def test_with_cann_torch_npu_matches_the_torch_that_is_there(install):
    assert "torch-npu==2.9.0.*" in install.plan([], {"torch": "2.9.0+cpu"}, cann=True)[0]


def test_an_ascend_container_keeps_its_stack(install):
    assert stack_in(install, install.plan([], dict.fromkeys(install.STACK, "1"), cann=True)) == [[]]


def test_beside_the_users_torch_their_safetensors_decides_which_transformers(install):
    (first, _) = install.plan([], {"torch": "2.10.0", "safetensors": "0.7.0"}, cann=True)
    assert "transformers>=5" in first and "triton-ascend" in first
    assert not any(one.startswith("transformers==") for one in first)
    assert "safetensors" in install.BUILT_TOGETHER


def test_the_npu_extra_is_a_whole_stack_and_pins_no_torch(install):
    names = set(map(install.pins.name_of, install.pins.extra("npu")))
    assert {"torchtitan", "torchtitan-npu", "torch-npu", "tokenizers", "triton-ascend"} <= names
    assert "torch" not in names


def test_our_torchtitan_npu_is_not_put_over_another_torchtitan(install):
    assert stack_in(install, install.plan([], {"torch": "2.14.0", "torchtitan": "0.3.0"}, cann=False)) == [[]]


def test_each_pin_is_in_one_place_and_the_lock_covers_the_rest(install):
    pins = install.pins
    locked = {pins.name_of(line) for line in pins.LOCK.read_text().splitlines() if not line.startswith("#")}
    table = pins.project()["project"]
    direct = [
        *table["dependencies"],
        *(one for name in ("cpu", "sft", "dev") for one in pins.extra(name)),
    ]
    assert not locked & pins.pinned().keys()
    assert not set(map(pins.name_of, direct)) - locked - pins.pinned().keys(), "run scripts/pins.py"
