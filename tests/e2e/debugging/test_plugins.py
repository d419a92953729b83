"""A project's own operators and checks, and its own tests for an NPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from planting import SMALL, copy_of_trainer, run_cases, titancheck, write_cases

from titancheck import OverrideDefinitions
from titancheck.worker.npu import schema

EXAMPLE = Path(__file__).parents[3] / "examples/operators/plugin.py"
USES_GEMMA = (
    "converters/kernels/rms_norm.py",
    "npu_rms_norm(x, self.weight,",
    "npu_gemma_rms_norm(x, self.weight - 1,",
)
MISTAKES = """
import sys

from titancheck.extend import Check, Verdict


def typo(trial):
    return trial.runs[0].curve("loss")[99]


def titancheck_register(registry):
    registry.add_check(Check("typo", typo))
    registry.add_check(Check("returns_true", lambda trial: True))
    registry.add_check(Check("exits", lambda trial: sys.exit(0)))
    registry.add_check(Check("bad_step", lambda trial: Verdict("bad_step", "passed", "", step="one")))
"""
THEIR_TESTS = """
import pytest
import torch
import torch_npu


@pytest.fixture
def npu_device():
    if not torch.npu.is_available():
        pytest.skip("NPU not available")
    return torch.device("npu:0")


def test_swiglu(npu_device):
    layer = torch.nn.Linear(4, 8).to(npu_device)
    assert torch_npu.npu_swiglu(layer(torch.ones(2, 4, device="npu") + torch.ones(4).npu())).shape == (2, 4)


def test_wrong(npu_device):
    assert torch_npu.npu_swiglu(torch.ones(2, device=npu_device)) == 0
"""


@pytest.fixture(scope="module")
def wheel():
    return {schema.VARIABLE: str(schema.find(EXAMPLE.parents[2]).parent)}


@pytest.fixture
def gemma(tmp_path):
    copy = copy_of_trainer(tmp_path / "copy", [USES_GEMMA], package="torchtitan_npu")
    arguments, env = [[SMALL, "--model.converters npu_rms_norm"]], {"PYTHONPATH": str(copy)}
    return OverrideDefinitions(
        arguments, "", "gemma", 1, checks=["parity"], stack="torchtitan-npu", env_vars=env
    )


def test_an_operator_that_is_not_emulated_is_named_and_a_plugin_adds_it(tmp_path, gemma, wheel):
    triage = run_cases(tmp_path, [gemma])[1]["gemma"]["triage"]
    assert (triage["class"], triage["signature"]) == ("environment", "not-emulated")
    case = run_cases(tmp_path, [gemma], "--plugins", EXAMPLE, env=wheel)[1]["gemma"]
    assert (case["status"], case["evidence"]["emulated"]) == ("passed", ["npu_gemma_rms_norm"])


def test_an_operator_unlike_its_schema_is_refused_before_the_run(tmp_path, gemma, wheel):
    (tmp_path / "operators.py").write_text("def npu_gemma_rms_norm(x, gamma):\n    return x\n")
    (tmp_path / "plugin.py").write_text(
        "def titancheck_register(to):\n    to.add_operators('operators.py')\n"
    )
    write_cases(tmp_path / "cases.py", [gemma])
    done = titancheck("run", "out", "--cases=cases.py", "--plugins=plugin.py", cwd=tmp_path, env=wheel)
    assert done.returncode == 4
    assert "must take the arguments of npu_gemma_rms_norm(Tensor self" in done.stderr


def test_a_mistake_in_a_check_fails_that_check_alone(tmp_path):
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    names = ["typo", "returns_true", "exits", "bad_step"]
    case = OverrideDefinitions([[SMALL]], "", "mine", 1, checks=[*names, "metrics"], stack="torchtitan")
    done, cases = run_cases(tmp_path, [case], "--plugins", "mistakes.py")
    checks = cases["mine"]["checks"]
    assert done.returncode == 1
    assert [name for name, one in checks.items() if one["status"] != "passed"] == names
    assert 'mistakes.py", line 8, in typo' in checks["typo"]["detail"]
    assert "KeyError: 99" in done.stdout
    assert "judging.py" not in done.stdout
    assert f"overrides: {SMALL}" in (tmp_path / "out/report.html").read_text()


def test_their_tests_for_an_npu_run_on_the_cpu_and_the_report_says_so(tmp_path):
    (tmp_path / "test_theirs.py").write_text(THEIR_TESTS)
    command = [sys.executable, "-m", "pytest", "--titancheck-emulate", "--titancheck-out=out"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("TITANCHECK_")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    cases = json.loads((tmp_path / "out/results.json").read_text())["cases"]
    assert [case["status"] for case in cases] == ["passed", "failed"], done.stdout
    assert cases[0]["evidence"]["emulated"] == ["npu_swiglu"]
    assert "operators were emulated" in (tmp_path / "out/summary.md").read_text()
