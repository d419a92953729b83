from dataclasses import replace
from types import SimpleNamespace

import pytest

from titancheck.plan.preflight import check_environment, environment
from titancheck.plan.target import Package, Stack, Target

SOUND = {
    **{"torch": "2.13.0+cpu", "torch_npu": "2.13.0", "torchtitan": "0.2.2+copy"},
    **{"torchtitan_npu": "0.2.2.post2", "tokenizers": "0.22.1", "scipy": "1.17.0"},
}
STACK = Stack("torchtitan-npu", "torchtitan_npu.entry", "0.2.2.post2", (), True)


def machine(**changes):
    packages = {name: Package(version, None) for name, version in (SOUND | changes).items() if version}
    return Target("python", "3.11", packages, "npu", "", (0,), "", {0: (60 << 30, 64 << 30)})


@pytest.fixture(autouse=True)
def free(tmp_path, monkeypatch):
    space = {}
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    monkeypatch.setattr(environment, "SHARED_MEMORY", tmp_path.parent)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=space.get(path, 1 << 40)))
    return space


def only_problem(target, out=None):
    (problem,) = check_environment(target, [STACK], out)
    return str(problem)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"torch": "2.9.1"}, "needs torch>=2.10, and python has 2.9.1"),
        ({"tokenizers": "1.0.0rc1"}, "pip install 'tokenizers<1'"),
        ({"scipy": None}, "needs scipy, and python has none"),
    ],
)
def test_versions_that_do_not_go_together(changes, cause):
    assert cause in only_problem(machine(**changes))


def test_an_old_cann(tmp_path):
    record = tmp_path / "aarch64-linux/ascend_toolkit_install.info"
    record.parent.mkdir()
    record.write_text("package_name=toolkit\nversion=9.0.0\n")
    assert check_environment(machine(), [STACK], tmp_path / "new/out") == []
    record.write_text("package_name=toolkit\nversion=8.5.0\n")
    assert "needs CANN 9.0 or later, and ASCEND_HOME_PATH holds 8.5.0" in only_problem(machine())
    assert check_environment(machine(torch_npu="2.10.0rc2"), [STACK], None) == []
    record.write_text("package_name=toolkit\nversion=8.3.RC1\n")
    assert "needs CANN 8.5 or later" in only_problem(machine(torch_npu="2.10.0rc2"))


def test_a_busy_device():
    assert "device 5 is busy" in only_problem(replace(machine(), device_memory={5: (1 << 30, 64 << 30)}))


def test_too_little_room(tmp_path, free):
    free[tmp_path] = 5 << 20
    assert "has 5 MB free" in only_problem(machine(), tmp_path / "out")
    (tmp_path / "file").touch()
    assert "no folder that can be written to" in only_problem(machine(), tmp_path / "file/out")
    free[tmp_path.parent] = 64 << 20
    assert "--shm-size" in only_problem(machine())
