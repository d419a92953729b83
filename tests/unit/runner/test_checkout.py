"""--changed-since and --base against a real repository, which holds a stack of a few lines."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from titancheck import OverrideDefinitions
from titancheck.errors import UsageError
from titancheck.plan.fingerprint import Fingerprint, digest_paths
from titancheck.runner.base import base_tree, find_base
from titancheck.runner.changed import choose as choose_with
from titancheck.runner.checkout import commits_of
from titancheck.runner.footprint import footprint_of, load_footprint, save_footprint, stack_files

MODEL = "SIZE = 1\n\n\ndef forward():\n    return 1\n"
CASES = [OverrideDefinitions([[]], name, name) for name in ("llama", "qwen")]


def choose(*arguments):
    return choose_with(*arguments, {})


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", root, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "my fork"
    (root / "stack").mkdir(parents=True)
    files = {f"stack/{name}.py": MODEL for name in ("__init__", "llama", "qwen", "unused")}
    files |= {"README.md": "", "train.toml": "", ".gitignore": "_version.py\n.venv\n"}
    for name, text in {**files, ".gitattributes": "stack/qwen.py export-ignore\n"}.items():
        (root / name).write_text(text)
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    return root


def record(repo):
    """Both cases import both models, and each runs its own."""
    code = {name: path.read_bytes() for name, path in stack_files([repo / "stack"]).items()}
    imports = {f"stack/{name}.py": {1, 4} for name in ("__init__", "llama", "qwen")}
    return {
        n: footprint_of(Fingerprint({}), True, {**imports, f"stack/{n}.py": {1, 4, 5}}, code)
        for n in ("llama", "qwen")
    }


BODY, TOP = MODEL.replace("return 1", "return 2"), MODEL.replace("SIZE = 1", "SIZE = 2")


@pytest.mark.parametrize(
    ("file", "text", "chosen", "why"),
    [
        ("stack/qwen.py", BODY, ["qwen"], "runs code in stack/qwen.py"),
        ("stack/qwen.py", MODEL + "# a remark\n", ["qwen"], "runs code in stack/qwen.py"),
        ("stack/qwen.py", TOP, ["llama", "qwen"], "stack/qwen.py"),
        ("stack/__init__.py", MODEL.replace("()", "(x=1)"), ["llama", "qwen"], "top-level code changed"),
        ("stack/__init__.py", "def broken(:", ["llama", "qwen"], "top-level code changed"),
        ("stack/unused.py", TOP, [], ""),
        ("stack/unused.py", None, ["llama", "qwen"], "was removed"),
        ("stack/plugin é.py", "", ["llama", "qwen"], "plugin é.py is new"),
        ("train.toml", "steps = 2", ["llama", "qwen"], "cannot tell which cases read it"),
        ("README.md", "news", [], ""),
        ("results.json", "{}", [], ""),
    ],
)
def test_a_change_chooses_the_cases_that_it_can_reach(repo, file, text, chosen, why):
    recorded = record(repo)
    (repo / file).unlink() if text is None else (repo / file).write_text(text)
    reasons = choose(CASES, [repo / "stack"], "HEAD", recorded)
    assert sorted(reasons) == chosen and all(why in reason for reason in reasons.values())


def test_a_committed_change_counts_though_coverage_is_newer(repo):
    (repo / "stack/qwen.py").write_text(BODY)
    git(repo, "commit", "-am", "second")
    assert list(choose(CASES, [repo / "stack"], "HEAD~1", record(repo))) == ["qwen"]


def test_coverage_that_is_missing_or_older_than_the_ref_is_not_trusted(repo):
    recorded = record(repo)
    (repo / "stack/qwen.py").write_text(MODEL.replace("return 1", "from . import unused"))
    git(repo, "commit", "-am", "qwen now reaches a file that its footprint lacks")
    (repo / "stack/unused.py").write_text(TOP)
    assert choose(CASES, [repo / "stack"], "HEAD", {"qwen": recorded["qwen"]}) == {
        "llama": "no coverage is recorded for it as it now stands",
        "qwen": "stack/qwen.py changed after its coverage was recorded",
    }


def test_the_project_around_the_stack_counts_too(repo, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "my_model.py").write_text("")
    for command in ("init", "add .", "commit -m first", "branch trunk"):
        git(project, *command.split())
    monkeypatch.chdir(project)
    assert choose(CASES, [repo / "stack"], "trunk", record(repo)) == {}
    (project / "my_model.py").write_text("broken")
    assert "my_model.py changed" in choose(CASES, [repo / "stack"], "trunk", record(repo))["qwen"]
    commits = commits_of([repo / "stack"])
    assert (commits["project"].endswith(" with edits"), len(commits["stack"])) == (True, 9)


def test_needs_brings_the_other_case_along(repo):
    recorded, cases = record(repo), [CASES[0], replace(CASES[1], needs=["llama"])]
    (repo / "stack/qwen.py").write_text(BODY)
    assert choose(cases, [repo / "stack"], "HEAD", recorded)["llama"] == "needs= ties it to qwen"


def test_a_stack_installed_inside_a_repository_is_not_its_checkout(repo):
    (installed := repo / ".venv/stack").mkdir(parents=True)
    assert all("no git checkout" in why for why in choose(CASES, [installed], "HEAD", record(repo)).values())
    with pytest.raises(UsageError, match="needs the stack in a git checkout"):
        find_base([installed], "HEAD")


@pytest.mark.parametrize("ref", ["mian", "--output=x", "HEAD:README.md"])
def test_an_unknown_ref_is_a_usage_error(repo, ref):
    with pytest.raises(UsageError, match="which is no commit"):
        choose(CASES, [repo / "stack"], ref, {})


def test_a_footprint_is_stored_and_a_damaged_one_counts_as_none(repo, tmp_path):
    path, footprint = tmp_path / "footprint.json", record(repo)["qwen"]
    save_footprint(path, footprint)
    assert load_footprint(path) == footprint
    path.write_text('{"format": 1}')
    assert load_footprint(path) is None


@pytest.mark.parametrize("inside", [True, False])
def test_the_base_is_imported_from_its_own_tree_and_the_checkout_is_untouched(repo, monkeypatch, inside):
    for name in ("stack/qwen.py", "stack/new.py", "stack/_version.py", "data.txt"):
        (repo / name).write_text(TOP)
    os.utime(repo / "README.md", (1, 1))  # git would like to note this in its index
    monkeypatch.chdir(repo if inside else repo.parent)
    monkeypatch.setenv("PYTHONPATH", "" if inside else repo.name)
    before = digest_paths([repo, *sorted((repo / ".git").iterdir())])

    choose(CASES, [repo / "stack"], "HEAD", {})
    with base_tree(*find_base([repo / "stack"], "HEAD")) as base, base.entered():
        code = "import stack.qwen, stack._version; print(stack.qwen.SIZE)"
        assert subprocess.check_output([sys.executable, "-Sc", code]) == b"1\n"
        assert (base.root / "data.txt").exists() and not (base.root / "stack/new.py").exists()
    assert not base.root.exists() and os.environ["PYTHONPATH"] == ("" if inside else repo.name)
    assert digest_paths([repo, *sorted((repo / ".git").iterdir())]) == before


def test_git_runs_while_pytest_removes_its_variable(repo, monkeypatch):
    class Changing(os._Environ):
        def __iter__(self):
            names = list(super().__iter__())
            self.pop("PYTEST_CURRENT_TEST", None)  # as the main thread does between two items
            return iter(names)

    with monkeypatch.context() as patched:
        patched.setattr(os.environ, "__class__", Changing)
        assert find_base([repo / "stack"], "HEAD")[0].root == repo
