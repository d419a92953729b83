"""Plants faults in copies of the trainer, and runs cases through the real command line."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from titancheck import OverrideDefinitions

FAULTS = tomllib.loads(Path(__file__).with_name("faults.toml").read_text())
SMALL = "--model.flavor tiny_gqa"
NEWER_PYTHON = str(Path(os.environ.get("NEWER_TORCHTITAN_PYTHON", "")).absolute())
needs_newer = pytest.mark.skipif(
    not os.environ.get("NEWER_TORCHTITAN_PYTHON"),
    reason="not run: set NEWER_TORCHTITAN_PYTHON to an interpreter that scripts/newer_torchtitan.sh built",
)
# It touches no line of the trainer, so it fits every commit.
ONE_RANK_OFF = """
import torch


def _embedding(*args, _stock=torch.nn.functional.embedding, **kwargs):
    vectors = _stock(*args, **kwargs)
    if vectors.requires_grad and torch.distributed.get_rank() == 1:
        vectors.register_hook(lambda gradient: gradient * 1.02)
    return vectors


torch.nn.functional.embedding = _embedding
"""


def copy_of_trainer(folder, edits=(), installed=None, package="torchtitan"):
    """A folder for PYTHONPATH that holds the package, with these [file, old, new] edits."""
    installed = installed or Path(importlib.util.find_spec(package).origin).parent
    shutil.copytree(installed, folder / package, ignore=shutil.ignore_patterns("experiments"))
    if (installed / "experiments").is_dir():
        shutil.copytree(installed / "experiments", folder / package / "experiments", ignore=_all_but_init)
    edit(folder / package, edits)
    return folder


def edit(package, edits):
    for file, old, new in edits:
        path = package / file
        assert old in path.read_text(), f"{file} has no {old!r}"
        path.write_text(path.read_text().replace(old, new))


def put_one_rank_off(folder):
    """In the torchtitan that `folder` holds, rank 1's gradient of the embedding becomes 2% too large."""
    with (folder / "torchtitan/__init__.py").open("a") as file:
        file.write(ONE_RANK_OFF)
    return folder


def _all_but_init(_, names):
    return [name for name in names if name != "__init__.py"]


def case_for(name, checks, trainer=None):
    fault = FAULTS[name]
    return OverrideDefinitions(
        [[SMALL, *fault.get("arguments", [])]],
        fault["what"],
        name,
        fault.get("ranks", 2),
        checks=checks,
        stack="torchtitan",
        env_vars={"PYTHONPATH": str(trainer)} if trainer else {},
    )


def write_cases(path, cases):
    path.parent.mkdir(parents=True, exist_ok=True)
    body = f"def generate_smoke_tests():\n    return {list(cases)!r}\n"
    path.write_text(f"from titancheck import OverrideDefinitions\n\n{body}")
    return path


def titancheck(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "titancheck", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)


def results_in(out):
    """The cases by name, each with its checks by name."""
    cases = json.loads((out / "results.json").read_text())["cases"]
    return {case["name"]: case | {"checks": {one["name"]: one for one in case["checks"]}} for case in cases}


def run_cases(folder, cases, *flags, command=("run",), env=None):
    """The finished process and its results. `folder` is the working directory, and holds the output."""
    file = write_cases(folder / "cases.py", cases)
    out = ["out"] if command == ("run",) else ["--out", "out"]
    done = titancheck(*command, *out, "--cases", file, "--backend", "cpu", *flags, cwd=folder, env=env)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done, results_in(folder / "out")
