"""`sh build.sh -i` with the real venv and pip, over empty packages that bear the real ones' names."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "titancheck"
version = "1"
[project.optional-dependencies]
trainer = ["torchtitan==2"]
cpu = ["torch==2", "titancheck[trainer]"]
npu = ["torchtitan-npu==2"]
"""
BACKEND = """
import os, shutil
def build_editable(folder, *_, **__):
    return os.path.basename(shutil.copy("../wheels/titancheck-1-py3-none-any.whl", folder))
"""


@pytest.fixture
def clone(tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    needs = {"torchtitan": "Requires-Dist: datasets\n", "torchtitan_npu": "Requires-Dist: torch_npu\n"}
    for name in ("titancheck", "torch", "torch_npu", "torchtitan", "torchtitan_npu", "datasets"):
        for version in "123":
            with zipfile.ZipFile(wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                about = f"{name}-{version}.dist-info"
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: dev\n"
                wheel.writestr(f"{name}.py", "")
                wheel.writestr(f"{about}/METADATA", metadata + needs.get(name, ""))
                wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                wheel.writestr(f"{about}/RECORD", "")
    clone = tmp_path / "my clone"
    shutil.copytree(ROOT / "scripts", clone / "scripts")
    shutil.copy(ROOT / "build.sh", clone)
    for name, text in {
        "pyproject.toml": PROJECT,
        "backend.py": BACKEND,
        "constraints.txt": "datasets==1",
    }.items():
        (clone / name).write_text(text)
    # Whatever the machine's own python3 holds, this one has no torch.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return clone


def run(clone, *command, **variables):
    env = {"PATH": f"{clone.parent}/bare/bin:{os.environ['PATH']}", "PIP_CONFIG_FILE": os.devnull}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(clone.parent / "wheels"), **variables}
    return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)


def set_up(clone, **variables):
    return run(clone, "sh", clone / "build.sh", "-i", **variables)


def packages(clone):
    found = (path.stem for path in clone.glob(".venv/lib/*/site-packages/*.dist-info"))
    return sorted(name for name in found if not name.startswith(("pip", "setuptools")))


def test_set_up_is_pinned_survives_a_failure_and_keeps_a_given_environments_torch(clone):
    pinned = ["datasets-1", "titancheck-1", "torch-2", "torchtitan-2", "torchtitan_npu-2"]
    failed = set_up(clone, PIP_FIND_LINKS=str(clone / "scripts"))
    assert failed.returncode == 4 and "pip could not install" in failed.stderr

    # As pip leaves a package when it is killed: it counts as installed, and its code is missing.
    (half := next(clone.glob(".venv/lib/*/site-packages")) / "torch-2.dist-info").mkdir()
    (half / "METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 2\n")
    first = set_up(clone)
    assert first.returncode == 0 and len(first.stdout.splitlines()) == 1
    assert packages(clone) == pinned and half.with_name("torch.py").exists()

    again = set_up(clone)
    assert (again.returncode, again.stdout) == (0, "")

    python = clone / ".venv/bin/python"
    run(clone, python, "-m", "pip", "install", "torch==1")
    shutil.rmtree(half.with_name("torchtitan-2.dist-info"))
    half.with_name("torchtitan.py").unlink()
    assert set_up(clone, PATH=f"{python.parent}:{os.environ['PATH']}").returncode == 0
    assert packages(clone) == [name.replace("torch-2", "torch-1") for name in pinned]

    assert set_up(clone).returncode == 0  # not active, so it is build.sh's own again
    assert packages(clone) == pinned
