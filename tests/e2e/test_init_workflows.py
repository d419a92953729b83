"""What `titancheck init` writes works. Needs actionlint on PATH."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from titancheck.report import store

WORKFLOW = ".github/workflows/titancheck.yml"


@pytest.fixture
def shell(tmp_path):
    """Runs a command in an initialised repository, as a CI runner would but with none of its variables."""
    repository = tmp_path / "my repo"
    repository.mkdir()
    env = {
        k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "GITLAB_", "CI_", "TITANCHECK_"))
    }
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def run(command, expect=0, **variables):
        done = subprocess.run(
            command,
            shell=True,
            cwd=repository,
            env=env | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout

    run("titancheck init && titancheck init --ci gitlab")
    run.folder = repository
    return run


def test_actionlint_accepts_the_workflow(shell):
    assert shutil.which("actionlint"), "actionlint was not found. Install it, or add it to PATH."
    shell(f"actionlint {WORKFLOW}")
    path = shell.folder / WORKFLOW
    path.write_text(path.read_text().replace("matrix.shard", "matrix.shrad"))
    assert "shrad" in shell(f"actionlint {WORKFLOW}", expect=1)


def test_the_workflows_commands_train_and_gate(shell):
    gitlab = yaml.safe_load((shell.folder / ".gitlab/titancheck.yml").read_text())
    steps = yaml.safe_load((shell.folder / WORKFLOW).read_text())["jobs"]["gate"]["steps"]
    (github_gate,) = (step["run"] for step in steps if "titancheck report" in step.get("run", ""))
    train, gitlab_gate = gitlab["titancheck-cpu"]["script"][-1], gitlab["titancheck-gate"]["script"][-1]

    shell(train, CI_NODE_INDEX="1", CI_NODE_TOTAL="2")
    assert "shard 2/2 is missing" in shell(gitlab_gate, expect=1)
    shell(train, CI_NODE_INDEX="2", CI_NODE_TOTAL="2")
    shell(gitlab_gate)
    shell(github_gate, GITHUB_STEP_SUMMARY="step.md")
    assert "3 passed" in (shell.folder / "step.md").read_text("utf-8")
    merged = store.load(shell.folder / "out/report")
    assert all((shell.folder / "out/report" / case.log).is_file() for case in merged.cases)
    history = gitlab["titancheck-history"]["script"][-1]
    shell(history)
    assert "history of 3 cases in 2 runs" in shell(history)
    assert "'npu' is missing" in shell("titancheck report out/shards --require npu", expect=1)


def test_the_gitcode_script_trains_within_its_rules(shell):
    shell("titancheck init --ci gitcode")
    said = shell("bash .ci/smoke_test.sh --test_name fsdp 2>&1")
    assert "1 passed" in said and said.endswith("\nsmoke test passed.\n")
    assert not re.search("(?i)error|exception|traceback", said)
