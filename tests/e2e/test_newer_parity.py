"""One quick look at a later torchtitan. test_newer_torchtitan.py has the long one."""

from planting import NEWER_PYTHON, SMALL, copy_of_trainer, needs_newer, put_one_rank_off, run_cases

from titancheck import OverrideDefinitions
from titancheck.plan.interpreter import packages_in, survey


@needs_newer
def test_parity_passes_and_fails_once_one_rank_is_off(tmp_path):
    installed = packages_in(survey(NEWER_PYTHON, ["torchtitan"]))["torchtitan"].path
    faulty = put_one_rank_off(copy_of_trainer(tmp_path / "faulty", installed=installed))
    cases = [
        OverrideDefinitions([[SMALL]], name, name, checks=["parity"], env_vars=env)
        for name, env in {"healthy": {}, "off": {"PYTHONPATH": str(faulty)}}.items()
    ]
    _, results = run_cases(tmp_path, cases, "--python", NEWER_PYTHON)
    assert (results["healthy"]["status"], results["off"]["status"]) == ("passed", "failed")
    assert "tok_embeddings.weight" in results["off"]["checks"]["parity"]["detail"]
