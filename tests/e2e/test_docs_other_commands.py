"""Runs every other command of the manual that can run here, a page's in one fork of the trainer."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks
from planting import NEWER_PYTHON, needs_newer, put_one_rank_off
from repository import Repository

import titancheck

UPSTREAM = Path(os.environ.get("TORCHTITAN_DIR") or ROOT / "third_party/torchtitan").absolute()
NOT_RUN = {
    "it is a stage of .ci/run": r"build\.sh|\.ci/run|slurm\.sh install|pytest tests/smoke_tests/features",
    "it needs devices or other hosts": r"set_env|cuda --(python|nnodes)|launcher ssh|kubectl|vllm",
    "it installs, which test_wheel.py and test_set_up.py do": r"^pip ",
    "it needs files of the reader's": r"my-model|--titancheck-emulate",
    "it serves until it is stopped, and 'titancheck sft' runs both": r"^titancheck serve|^vf-eval",
}
EXITS = {1: r"replicate_degree 2|^titancheck (explore|run again|bisect)", 4: "--attention.dp 1"}
CHANGED = {
    r"explore out(?: --minutes \d+)?": "explore out --minutes 1",
    "out/(shards|report)": r"again/\1",  # the page's examples each have an `out` of their own
    "/tmp/slurm": "../slurm",
    "(?=--test_name deepseek_v32_base)": f"--cases {ROOT}/tests/smoke_tests/integration_test.py ",
}


def commands(page):
    """Not those that test_docs_commands.py runs."""
    lines = (line for text, code in blocks(page, "sh") if code is None for line in text.splitlines())
    return [line for line in lines if not re.search("|".join(NOT_RUN.values()), line)]


def ending_as_promised(line):
    code = next((code for code, pattern in EXITS.items() if re.search(pattern, line)), 0)
    return f"{line} && exit 9 || [ $? = {code} ]" if code else line


def prepare(fork, page):
    """What the page takes its reader to have."""
    root = fork.root
    links = {".venv": sys.prefix, ".venv-newer": Path(NEWER_PYTHON).parents[1], "nights": "out"}
    links |= {name: ROOT / name for name in (".ci", "examples", "src")}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (root / ".gitignore").write_text("\n".join(["__pycache__", "out", "again", *links]))
    for name in ("my.toml", "production.toml"):
        shutil.copy(Path(titancheck.__file__).with_name("data") / "base_test.toml", root / name)
    if page == "production":
        shutil.copy(UPSTREAM / "torchtitan/models/deepseek_v3/train_configs/deepseek_v3_671b.toml", root)
    if page == "writing-cases":
        shutil.copytree(UPSTREAM / "tests", root / "tests")
        shutil.copytree(UPSTREAM / "torchtitan", root / "torchtitan", dirs_exist_ok=True)  # with its configs
    if page == "triage":
        for name in ("train.log", "ci-logs/job.log", "old.log"):
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text("[rank0]: torch.OutOfMemoryError: CUDA out of memory.\n")
        (root / "junit.xml").write_text("<testsuite/>")
        subprocess.run(["gzip", root / "old.log"], check=True)
    (root / "test_reports").mkdir()
    fork.commit()
    fork.git("tag", "v0.2.2")
    if page == "changes":
        fork.commit("Start wider", ("models/llama3/model/model.py", "init_std = 0.02", "init_std = 0.03"))
    if page == "explore":
        put_one_rank_off(root)


@needs_newer
@pytest.mark.parametrize("page", filter(commands, PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_end_as_the_manual_says(tmp_path, page):
    fork = Repository(tmp_path)
    prepare(fork, page.stem)
    script = "\n".join(map(ending_as_promised, commands(page)))
    for written, given in CHANGED.items():
        script = re.sub(written, given, script)
    if re.search("titancheck (run out|baseline)", script) and not re.search(
        "titancheck init|--cases", script
    ):
        script = f"titancheck init\n{script}"
    if page.stem == "versions":  # the other interpreter's own torchtitan, not this fork
        shutil.rmtree(fork.root / "torchtitan")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    folder = ROOT if page.stem == "suites" else fork.root
    done = subprocess.run(["sh", "-exc", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "This is a bug in titancheck" not in done.stderr
