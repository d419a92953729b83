"""torchtitan-npu against plain torchtitan. `parity`'s reference shares its import-time patches."""

from dataclasses import replace

from planting import SMALL, copy_of_trainer, run_cases

from titancheck import OverrideDefinitions

NORM_TOO_SMALL = ("patches/torch/clip_grad.py", "** (1.0 / norm_type)", "** (1.0 / norm_type) * 0.99")


def test_a_fault_in_a_patch_fails_and_the_healthy_stack_passes(tmp_path):
    copy = copy_of_trainer(tmp_path / "copy", [NORM_TOO_SMALL], package="torchtitan_npu")
    healthy = OverrideDefinitions(
        [[SMALL, "--model.converters npu_rms_norm"]],
        "",
        "healthy",
        checks=["unchanged"],
        stack="torchtitan-npu",
    )
    faulty = replace(
        healthy, test_name="faulty", checks=["unchanged", "parity"], env_vars={"PYTHONPATH": str(copy)}
    )
    _, cases = run_cases(tmp_path, [healthy, faulty], "--against-stack", "torchtitan")
    assert cases["healthy"]["status"] == "passed", cases["healthy"]["checks"]
    checks = cases["faulty"]["checks"]
    assert (checks["parity"]["status"], checks["unchanged"]["status"]) == ("passed", "failed")
    assert "clipping" in checks["unchanged"]["detail"]
