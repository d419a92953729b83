import sys
from pathlib import Path

import pytest

from titancheck.errors import UsageError
from titancheck.plan.interpreter import find_stack, packages_in, run_script, survey
from titancheck.plan.target import Package, Target


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def target_with(backend="cpu", **versions):
    packages = {name: Package(version, Path("/site", name)) for name, version in versions.items()}
    return Target(sys.executable, "3.11", packages, backend, "", (), "")


def test_survey_finds_what_python_m_would_and_imports_nothing(tmp_path, monkeypatch):
    boom = "raise SystemExit('imported')\n"
    installed = {f"site/{name}/__init__.py": boom for name in ("checked_out", "copied", "strange", "plain")}
    installed |= {
        f"site/{name}-1.0.dist-info/METADATA": "" for name in ("checked_out", "copied", "strange", "plain")
    }
    write(tmp_path, installed)
    write(
        tmp_path / "work",
        {
            "checked_out/__init__.py": boom,
            "pyproject.toml": '[project]\nname = "checked-out"\n',
            "assets/version.txt": "2.0\n",
            "copied/__init__.py": boom,
            "strange/__init__.py": "other code",
        },
    )
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    found = packages_in(
        survey(sys.executable, ["checked_out", "copied", "strange", "plain", "plain.absent", "protocol"])
    )
    assert found == {
        "checked_out": Package("2.0", tmp_path / "work/checked_out"),
        "copied": Package("1.0+copy", tmp_path / "work/copied"),
        "strange": Package("0+unknown", tmp_path / "work/strange"),
        "plain": Package("1.0", tmp_path / "site/plain"),
    }


@pytest.mark.parametrize(
    ("backend", "extra", "expected"),
    [
        ("cpu", {"torchtitan_npu": "0.2.2.post2"}, "torchtitan_npu.entry"),
        ("cuda", {"torchtitan_npu": "0.2.2.post2"}, "torchtitan.train"),
        ("cpu", {}, "torchtitan.train"),
    ],
)
def test_default_stack(backend, extra, expected):
    assert (
        find_stack(target_with(backend, torch="2.13.0", torchtitan="0.2.2", **extra), None).entry == expected
    )


@pytest.mark.parametrize("below", ["", "tests/deep", "torchtitan/tools"])
def test_the_checkout_that_we_stand_in_is_the_stack(tmp_path, monkeypatch, below):
    write(tmp_path, {"torchtitan/train.py": "", "torchtitan/__init__.py": "", f"./{below}/notes.txt": ""})
    monkeypatch.chdir(tmp_path / below)
    target = target_with(torch="2.13.0", torchtitan="9.9", torchtitan_npu="0.2.2")
    assert find_stack(target, None).entry == "torchtitan.train"
    assert packages_in(survey(sys.executable, ["torchtitan"]))["torchtitan"].path == tmp_path / "torchtitan"


@pytest.mark.parametrize(
    ("versions", "name", "message"),
    [
        ({}, None, "has no torchtitan"),
        ({"torchtitan": "0.2.2"}, "torchtitan-npu", "has no torchtitan-npu"),
        ({"torchtitan": "0.2.2"}, "torch titan", "Did you mean 'torchtitan'"),
    ],
)
def test_a_stack_that_cannot_run(versions, name, message):
    with pytest.raises(UsageError, match=message):
        find_stack(target_with(torch="2.13.0", **versions), name)


def test_a_users_entry_builds_on_what_it_imports(tmp_path, monkeypatch):
    write(tmp_path, {"mine/__init__.py": "__version__ = '3.1'", "mine/go.py": "import torchtitan_npu\n"})
    monkeypatch.chdir(tmp_path)
    stack = find_stack(target_with(torch="2.13.0", torchtitan="0.2.2", torchtitan_npu="0.2.2"), "mine.go")
    assert (stack.entry, stack.version, stack.uses_npu) == ("mine.go", "3.1", True)
    assert [source.name for source in stack.sources] == ["mine", "torchtitan_npu", "torchtitan"]


def test_a_crash_is_reported_by_its_cause():
    with pytest.raises(UsageError, match="could not count, and exited 1: ModuleNotFoundError: No module"):
        run_script(sys.executable, ["-c", "import no_such_thing"], "count")
