"""The wheel, in an environment of its own and an empty folder, far from the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from planting import results_in

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_every_file_and_asks_for_no_torch(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    files = (path for path in ROOT.glob("src/titancheck/**/*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= names
    base = [
        line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra" not in line
    ]
    assert base and not any("torch" in line for line in base)


def test_install_init_and_run(wheel, tmp_path):
    python = tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True
    )
    # The dependencies are borrowed. The .pth files in their folder, which lead to the checkout, are not read.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    (project := tmp_path / "my project").mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TITANCHECK_BACKEND": "cpu"}

    for arguments in (["init"], ["run", "out", "--test_name", "fsdp", "--stack", "torchtitan"]):
        command = [python.with_name("titancheck"), *arguments]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert results_in(project / "out")["fsdp"]["checks"]["parity"]["status"] == "passed"
    assert str(ROOT / "src") not in (project / "out/fsdp/repro.sh").read_text()
