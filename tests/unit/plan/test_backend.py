"""The real probe runs, in a real subprocess, over a stand-in for torch."""

import pytest

from titancheck.errors import UsageError
from titancheck.plan import backend
from titancheck.plan.backend import find_target
from titancheck.plan.settings import Settings
from titancheck.plan.visibility import VARIABLES, only_devices, visible_devices

TORCH = """
import os, types
version = types.SimpleNamespace(cuda="13", hip=None)
class Devices:
    def __init__(self, variable):
        self.ids = [id_ for id_ in map(int, os.getenv(variable, "0,1,2,3").split(",")) if id_ < 4]
    def init(self):
        if os.getenv("FAULT") == "driver": raise RuntimeError("driver too old")
    def device_count(self): return len(self.ids)
    def set_device(self, index):
        if os.getenv("FAULT") == str(self.ids[index]): raise RuntimeError("ECC error")
    def mem_get_info(self, index): return self.ids[index], 100
    def get_device_name(self, index): return "Stand-in"
cuda, npu = Devices("CUDA_VISIBLE_DEVICES"), Devices("ASCEND_RT_VISIBLE_DEVICES")
class ones:
    def __init__(self, *shape, device): pass
    __matmul__ = sum = lambda self, *_: self
    def item(self): return 512
"""


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    for name, text in (("torch", TORCH), ("torch_npu", "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(f"__version__ = '2.13.0'\n{text}")
    (tmp_path / "dev").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backend, "ROOT", tmp_path)
    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    for variable in ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.mark.parametrize(("node", "expected"), [("null", "cpu"), ("nvidia0", "cuda"), ("davinci3", "npu")])
def test_auto_takes_what_is_there(tmp_path, node, expected):
    (tmp_path / "dev" / node).touch()
    target = find_target(Settings())
    assert (target.backend, target.devices) == (expected, () if expected == "cpu" else (0, 1, 2, 3))


def test_a_present_but_broken_accelerator_is_no_reason_for_the_cpu(tmp_path, monkeypatch):
    (tmp_path / "dev/nvidia0").touch()
    monkeypatch.setenv("FAULT", "driver")
    with pytest.raises(UsageError, match=r"nvidia0 is present.*driver too old"):
        find_target(Settings())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_target(Settings()).backend_reason == "CUDA_VISIBLE_DEVICES hides every GPU"


def test_devices_keep_their_ids_and_order(monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1,2,3")
    target = find_target(Settings(backend="npu", devices=(3, 1)))
    assert (target.devices, target.device_memory) == ((3, 1), {1: (1, 100), 3: (3, 100)})


@pytest.mark.parametrize(
    ("env", "devices", "message"),
    [
        ({"ASCEND_HOME_PATH": ""}, None, r"no NPU was found.*without CANN \(ASCEND_HOME_PATH is not set"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "2,1"}, None, "unless the ids ascend. Set it to 1,2"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0, 1"}, None, "must be device ids"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0,1"}, (2,), "device 2 is not in ASCEND_RT_VISIBLE_DEVICES"),
        ({}, (0, 9), "device 9 does not exist"),
        ({"FAULT": "2"}, None, "device 2 is busy or broken .*ECC error"),
    ],
)
def test_an_npu_that_cannot_run(monkeypatch, env, devices, message):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=message):
        find_target(Settings(backend="npu", devices=devices))


def test_torch_npu_must_match_torch(tmp_path):
    (tmp_path / "torch_npu/__init__.py").write_text("__version__ = '2.10.0'")
    with pytest.raises(UsageError, match=r"torch-npu 2\.10\.0 was not built for torch 2\.13\.0"):
        find_target(Settings(backend="npu"))


def test_static_and_remote_launches_probe_nothing(monkeypatch):
    monkeypatch.setenv("FAULT", "driver")
    assert find_target(Settings(backend="npu"), static=True).backend == "npu"
    assert find_target(Settings(backend="cuda", launcher="slurm", ngpu=3)).devices == (0, 1, 2)


def test_a_python_that_is_not_there():
    with pytest.raises(UsageError, match="--python is 'no/python'"):
        find_target(Settings(python="no/python"))


def test_uuids_are_numbered_by_position(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    assert list(visible_devices("cuda")) == [0, 1]
    assert only_devices("cuda", [1]) == {"CUDA_VISIBLE_DEVICES": "MIG-b"}
