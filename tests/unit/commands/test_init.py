import json
import os
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from types import SimpleNamespace

import pytest
import yaml

from titancheck.cli import main
from titancheck.commands.init import DATA
from titancheck.plan.settings import load_settings

WORKFLOW = ".github/workflows/titancheck.yml"


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def source_in(folder):
    return yaml.safe_load((folder / WORKFLOW).read_text())["env"]["TITANCHECK_SOURCE"]


def test_an_empty_folder(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    settings = load_settings(start=tmp_path)
    assert settings.config_path.read_text() == (DATA / "base_test.toml").read_text()
    cases = runpy.run_path(str(settings.cases))["generate_smoke_tests"]()
    assert any("default" in case.checks for case in cases)  # the workflows require parity
    assert (tmp_path / WORKFLOW).is_file()


def test_the_cases_file_is_a_runner_too(tmp_path):
    main(["init", str(tmp_path)])
    command = [sys.executable, "titancheck_cases.py", "out", "--test_name", "absent"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 4


def test_a_full_disk_leaves_no_half_of_a_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text(before := "#" * 1000 + "\n")
    script = f"ulimit -f 2; exec {sys.executable} -B -m titancheck init"
    assert subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True).returncode == 4
    assert [file.name for file in tmp_path.iterdir()] == ["pyproject.toml"]
    assert (tmp_path / "pyproject.toml").read_text() == before


def test_nothing_is_overwritten(tmp_path):
    main(["init", str(tmp_path)])
    for name in contents(tmp_path):
        with (tmp_path / name).open("a") as file:
            file.write("# mine\n")
    before = contents(tmp_path)
    assert main(["init", str(tmp_path)]) == 0
    assert contents(tmp_path) == before


def test_files_that_settings_do_not_name_yet_are_kept(tmp_path):
    (tmp_path / "base_test.toml").write_text("# mine")
    (tmp_path / "titancheck_cases.py").symlink_to(tmp_path / "elsewhere")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "base_test.toml").read_text() == "# mine"
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("before", [b"[project]\nname = 'x'", b"\xef\xbb\xbf[project]\r\nname = 'x'\r\n"])
def test_settings_are_appended(tmp_path, before):
    (tmp_path / "pyproject.toml").write_bytes(before)
    assert main(["init", str(tmp_path)]) == 0
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(before)
    assert after.count(b"\r\n") in (0, after.count(b"\n"))
    assert tomllib.loads(after.decode("utf-8-sig"))["project"] == {"name": "x"}
    assert load_settings(start=tmp_path).cases.is_file()


@pytest.mark.parametrize(
    "before", [b"[tool.titancheck]\nngpu = 4\n", b"tool = {a = 1}\n", "a = 1".encode("utf-16")]
)
def test_settings_that_cannot_be_appended_are_printed(tmp_path, capsys, before):
    (tmp_path / "pyproject.toml").write_bytes(before)
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "pyproject.toml").read_bytes() == before
    assert 'cases = "titancheck_cases.py"' in capsys.readouterr().out


def test_bad_input_writes_nothing(tmp_path, capsys):
    assert main(["init", str(tmp_path), "--source", "git+https://me:hunter22@example.org/t.git"]) == 4
    (tmp_path / "pyproject.toml").write_text("[oops")
    assert main(["init", str(tmp_path)]) == 4
    assert "not valid TOML" in capsys.readouterr().err
    assert main(["init", str(tmp_path / "pyproject.toml")]) == 4
    assert contents(tmp_path) == {"pyproject.toml": b"[oops"}


def test_gitlab_is_noticed(tmp_path, capsys):
    (tmp_path / ".gitlab-ci.yml").write_text("# mine")
    assert main(["init", str(tmp_path), "--source", 'wheels/a "b": c.whl']) == 0
    assert (tmp_path / ".gitlab-ci.yml").read_text() == "# mine"
    assert "local: .gitlab/titancheck.yml" in capsys.readouterr().out
    jobs = yaml.safe_load((tmp_path / ".gitlab/titancheck.yml").read_text())
    assert jobs[".titancheck"]["variables"]["TITANCHECK_SOURCE"] == 'wheels/a "b": c.whl'
    assert not (tmp_path / ".github").exists()


@pytest.mark.parametrize(
    ("url", "source"),
    [
        ("https://example.org/t.git", "git+https://example.org/t.git@abc"),
        ("file:///home/me/t", "${{ vars.TITANCHECK_SOURCE }}"),
    ],
)
def test_ci_installs_from_where_this_copy_came(tmp_path, monkeypatch, url, source):
    origin = json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}})
    monkeypatch.setattr(metadata, "distribution", lambda _: SimpleNamespace(read_text=lambda _: origin))
    main(["init", str(tmp_path)])
    assert source_in(tmp_path) == source


def gitcode(folder, says, code=0, **variables):
    """The script, over a python3 that prints `says` as titancheck would."""
    main(["init", str(folder), "--ci", "gitcode", "--source", "it's $(here).whl"])
    python = folder / "python3"
    python.write_text(
        f'#!/bin/sh\n[ "$1" = -m ] || exit 1\n[ "$2" != pip ] || exec echo "error: $4"\n{says}\nexit {code}\n'
    )
    python.chmod(0o755)
    env = {"PATH": f"{folder}:{os.environ['PATH']}", **variables}
    return subprocess.run(["bash", folder / ".ci/smoke_test.sh"], env=env, capture_output=True, text=True)


def test_a_green_gitcode_run_prints_no_alarming_word(tmp_path):
    done = gitcode(tmp_path, "echo '== titancheck =='; echo 'KNOWN DEFECT a KeyError'; echo '3 passed'")
    assert (done.returncode, done.stdout.splitlines()[1:]) == (0, ["3 passed", "smoke test passed."])
    assert "error: it's $(here).whl" in (tmp_path / "test_reports/titancheck.log").read_text()


@pytest.mark.parametrize(
    ("says", "code", "cause"), [("echo KeyError", 1, "KeyError"), ("exec sleep 9", 0, "over 1 s")]
)
def test_a_red_gitcode_run_says_why_and_lacks_the_closing_line(tmp_path, says, code, cause):
    done = gitcode(tmp_path, says, code, TIMEOUT_SECONDS="1")
    assert done.returncode == 1 and cause in done.stdout and "smoke test passed." not in done.stdout


def test_a_smoke_test_of_the_projects_own_is_kept(tmp_path, capsys):
    (tmp_path / ".ci").mkdir()
    (tmp_path / ".ci/smoke_test.sh").write_text("theirs")
    main(["init", str(tmp_path), "--ci", "gitcode"])
    assert (tmp_path / ".ci/smoke_test.sh").read_text() == "theirs"
    assert (
        tmp_path / ".ci/titancheck.sh"
    ).is_file() and "add: bash .ci/titancheck.sh" in capsys.readouterr().out
