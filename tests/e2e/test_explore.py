"""`titancheck explore` on a copy of torchtitan, with a fault that needs TP and full recomputation."""

import json
import runpy
import subprocess

import pytest
from planting import copy_of_trainer, edit, titancheck

FAULT = (
    "models/llama3/infra/parallelize.py",
    "    return model\n",
    """    if parallel_dims.tp_enabled and job_config.activation_checkpoint.mode == "full":
        model.layers["0"].register_forward_hook(lambda _, __, h: h + 0.01 * (h - h.detach()))
    return model
""",
)
OTHERS = (
    "model=[!l]*,model=llama4/*,model=*gqa,replicas,pp,cp,ep,p*,o*,t*.*,*selective,adam,checkpoint,validation"
)
NARROW = ("--backend=cpu", "--stack=torchtitan", f"--explore-without={OTHERS}")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = copy_of_trainer(tmp_path_factory.mktemp("explore"))
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "stock"]):
        subprocess.run([*git, *words], cwd=folder, check=True)
    edit(folder / "torchtitan", [FAULT])
    return folder


@pytest.fixture(scope="module")
def explored(project):
    return titancheck("explore", "out", *NARROW, "--changed-since=HEAD", cwd=project)


def test_the_fault_is_reduced_to_its_two_settings_and_fails_when_run(project, explored):
    assert explored.returncode == 1, explored.stdout + explored.stderr
    assert "changed since HEAD: model=llama3/tiny, tp, activation_checkpoint.mode=full" in explored.stdout
    (case,) = runpy.run_path(project / "out/found.py")["generate_smoke_tests"]()
    assert case.override_args == [
        ["--parallelism.tensor_parallel_degree=2", "--activation_checkpoint.mode=full"]
    ]
    again = titancheck(
        "run", "again", "--cases=out/found.py", "--backend=cpu", "--launcher=warm", cwd=project
    )
    assert (again.returncode, "1.01000 ×" in again.stdout) == (1, True)


def test_the_grid_blames_that_pair_alone(project, explored):
    grid = json.loads((project / "out/results.json").read_text())["grid"]
    odd = {(row, column) for row in grid for column, status in grid[row].items() if status != "passed"}
    assert odd == {("activation_checkpoint.mode=full", "tp")}
    assert "activation_checkpoint.mode=full with tp: failed" in (project / "out/report.html").read_text()


def test_a_later_run_repeats_nothing(project, explored):
    before = json.loads((project / "out/results.json").read_text())["cases"]
    later = titancheck("explore", "out", *NARROW, cwd=project)
    assert (later.returncode, f"it went on from {len(before)} combinations" in later.stdout) == (1, True)
    assert json.loads((project / "out/results.json").read_text())["cases"] == before


def test_a_found_py_of_the_users_own_is_kept(project, tmp_path):
    (tmp_path / "found.py").write_text("mine")
    refused = titancheck("explore", tmp_path, *NARROW, cwd=project)
    assert (refused.returncode, (tmp_path / "found.py").read_text()) == (4, "mine")
