"""Faults planted in a copy of torchtitan-npu turn the features suite red, each in the test meant for it."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

FEATURES = Path(__file__).parents[1] / "smoke_tests" / "features"

# The test that must fail: (file, its text, the replacement, what the failure must say).
FAULTS = {
    "test_converters.py::test_converter_for_every_family[npu_rms_norm-llama3]": (
        "converters/kernels/rms_norm.py",
        "self.weight, resolved_eps)",
        "self.weight, 1e-3)",
        "tensors differ",
    ),
    "test_converters.py::test_converter_for_every_family[npu_rope-deepseek_v4]": (
        "converters/kernels/rope.py",
        "sin = -sin",
        "pass",
        "tensors differ",
    ),
    "test_converters.py::test_gmm[qwen3_moe]": (  # backward only, and under bfloat16's noise
        "converters/kernels/gmm.py",
        "return grad_input, grad_weight, None",
        "return grad_input, grad_weight * 1.002, None",
        "experts.w2 0.002",
    ),
    "test_converters.py::test_sparse_attention_in_bfloat16": (
        "converters/kernels/dsa.py",
        "d_key_index = d_key_index * grad_output[0]",
        "pass",
        "indexer.wk.weight",
    ),
    "test_converters.py::test_every_converter_is_covered": (
        "converters/kernels/rms_norm.py",
        '@register_npu_converter("npu_rms_norm")',
        '@register_npu_converter("npu_new")\n@register_npu_converter("npu_rms_norm")',
        "npu_new",
    ),
    "test_optimizers.py::test_swap[AdamW-16]": (
        "patches/optimizer/swap_optimizer.py",
        "cpu_state[key].copy_(local_state, non_blocking=True)",
        "pass",
        "tensors differ",
    ),
    # A known defect that changes, and one that vanishes.
    "test_defects.py::test_rope_with_positions_for_each_sample[llama3]": (
        "converters/kernels/rope.py",
        "xq_, positions)[0]",
        "xq_, positions)[-1]",
        "tensors differ",
    ),
    "test_defects.py::test_fusion_attention_in_llama3": (
        "converters/kernels/fusion_attention.py",
        "scale: float | None = None,",
        "scale: float | None = None, **ignored,",
        "no longer shows",
    ),
}
UNTOUCHED = "test_converters.py::test_converter_for_every_family[npu_rope-qwen3]"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    copy = shutil.copytree(Path(find_spec("torchtitan_npu").origin).parent, folder / "torchtitan_npu")
    for file, old, new, _ in FAULTS.values():
        text = (copy / file).read_text("utf-8")
        assert text.count(old) == 1, f"{file} has changed"
        (copy / file).write_text(text.replace(old, new), "utf-8")
    tests = [f"{FEATURES}/{test}" for test in (*FAULTS, UNTOUCHED)]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            f"--titancheck-out={folder / 'out'}",
            *tests,
        ],
        env={**os.environ, "PYTHONPATH": str(folder), "TITANCHECK_BACKEND": "cpu"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    cases = json.loads((folder / "out" / "results.json").read_text("utf-8"))["cases"]
    return {case["name"].rpartition("features/")[2]: case for case in cases}


@pytest.mark.parametrize("test", FAULTS)
def test_a_planted_fault_fails_its_test(run, test):
    assert run[test]["status"] == "failed"
    errors = [line for line in run[test]["reason"].splitlines() if not line.startswith(" ")]  # not the source
    assert FAULTS[test][3] in "\n".join(errors)


def test_an_untouched_path_still_passes_and_reports_its_evidence(run):
    assert run[UNTOUCHED]["status"] == "passed"
    assert run[UNTOUCHED]["evidence"]["emulated"] == ["npu_rotary_mul"]
    assert run[UNTOUCHED]["evidence"]["converters"] == ["npu_rope"]
