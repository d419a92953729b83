"""build.sh's choices, seen by an interpreter that only notes how it was called."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[3] / "build.sh"
PYTHON = r"""#!/bin/sh
[ "$1" != -c ] || exit 0
[ "$1" != scripts/machine.py ] || { echo "${MACHINE:-cpu 0}"; exit "${BROKEN:-0}"; }
echo "$* ngpu=$TITANCHECK_NGPU multi=$RUN_MODEL_PARALLEL_MULTI_RANK path=$PYTHONPATH" >>calls
case "$*" in $HANG) exec sleep 30 ;; $CRASH) echo 'no way to get it'; exit 4 ;; esac
previous=''
for argument; do
    [ "$previous" != --titancheck-out ] || { mkdir -p "$argument"; touch "$argument/results.json"; }
    [ "$previous" != --out ] || { mkdir -p "$argument"; touch "$argument/report.html"; }
    previous=$argument
done
case "$*" in $FAIL) exit 1 ;; esac
"""


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "my clone").mkdir()
    shutil.copy(BUILD, root)
    (root / "python").write_text(PYTHON)
    (root / "python").chmod(0o755)
    return root


@pytest.fixture
def build(root):
    def build(*options, **variables):
        env = {"PATH": os.environ["PATH"], "PYTHON": "my clone/python", **variables}
        command = [shutil.which("dash") or "sh", "my clone/build.sh", *options]
        done = subprocess.run(command, env=env, cwd=root.parent, capture_output=True, text=True)
        done.calls = (root / "calls").read_text().splitlines() if (root / "calls").exists() else []
        (root / "calls").unlink(missing_ok=True)
        done.suites = [line[4:-4] for line in done.stdout.splitlines() if line.startswith("=== ")][:-1]
        return done

    return build


@pytest.mark.parametrize(
    ("options", "variables", "suites"),
    [
        ("-u", {}, "unit upstream_unit"),
        ("-u", {"RUN_TORCHTITAN_UT": "false"}, "unit"),
        ("-s", {"ONLY_CORE_SMOKE": "false"}, "core extended model_parallel"),
        ("-u -s", {"ONLY_CORE_SMOKE": "TRUE"}, "unit upstream_unit core"),
        ("-s", {"ONLY_EXTENDED_SMOKE": "true"}, "extended model_parallel"),
        ("-s", {"ONLY_UPSTREAM_SMOKE": "true"}, "upstream"),
        ("-s", {"ONLY_SFT_SMOKE": "true"}, "sft"),
    ],
)
def test_options_choose_the_suites(build, options, variables, suites):
    done = build(*options.split(), **variables)
    assert (done.returncode, done.suites) == (0, suites.split())
    assert done.calls[0].startswith("scripts/install.py here") and "report --index" in done.calls[-1]
    assert ("here sft" in done.calls[0]) == (suites == "sft")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ("", {}, "choose -u, -s or -i"),
        ("--generate-report", {}, "choose -u, -s or -i"),
        ("-u -x", {}, "unknown option '-x'"),
        ("-s", {"ONLY_CORE_SMOKE": "true", "ONLY_SFT_SMOKE": "true"}, "ONLY_CORE_SMOKE and ONLY_SFT_SMOKE"),
        ("-s", {"ONLY_CORE_SMOKE": "$(yes)"}, "ONLY_CORE_SMOKE is '$(yes)'. It must be true or false"),
        ("-u", {"RUN_TORCHTITAN_UT": "1"}, "RUN_TORCHTITAN_UT is '1'"),
        ("-u", {"TIMEOUT_SECONDS": "5m"}, "TIMEOUT_SECONDS is '5m'"),
        ("-i", {"PYTHON": "/no/such/python"}, "PYTHON is '/no/such/python'"),
    ],
)
def test_bad_usage_exits_4_before_anything_starts(build, options, variables, message):
    done = build(*options.split(), **variables)
    assert (done.returncode, done.calls) == (4, []) and message in done.stderr


def test_help_starts_nothing_and_install_only_sets_up(build):
    helped, installed = build("-h"), build("-i")
    assert (helped.returncode, helped.calls) == (0, []) and "ONLY_CORE_SMOKE" in helped.stdout
    assert (installed.returncode, len(installed.calls)) == (0, 1)


def test_a_failed_set_up_runs_no_suite(build):
    done = build("-s", CRASH="*install.py*")
    assert (done.returncode, len(done.calls)) == (4, 1)


def test_ranks_and_the_callers_relative_paths_reach_the_suites(build, root):
    core, extended, parallel = (
        call for call in build("-s", PYTHONPATH="a b:/c").calls if "-m pytest" in call
    )
    assert core.endswith(f"ngpu= multi= path={root.parent}/a b:/c") and "ngpu=4" in extended
    assert "--nproc_per_node=4" in parallel and "multi=true" in parallel
    assert "ngpu=2" in build("-s", ONLY_UPSTREAM_SMOKE="true", TITANCHECK_NGPU="2").calls[-2]


@pytest.mark.parametrize(
    ("machine", "suites"),
    [
        ("npu 2", "environment collectives operators core extended model_parallel"),
        ("cuda 1", "environment core extended model_parallel"),
        ("cuda 8", "environment collectives core extended model_parallel"),
    ],
)
def test_an_accelerator_is_checked_from_the_ground_up_in_one_report(build, root, machine, suites):
    done = build("-s", MACHINE=machine)
    assert (done.returncode, done.suites) == (0, suites.split())
    assert all(f"test_reports/{name} " in done.calls[-1] for name in done.suites)
    assert f"to attach to a bug: {root}/test_reports/machine.html" in done.stdout


@pytest.mark.parametrize("only", ["NONE", "CORE", "EXTENDED", "UPSTREAM", "HARDWARE"])
def test_on_two_devices_no_suite_asks_for_more(build, only):
    calls = [
        one for one in build("-s", MACHINE="npu 2", **{f"ONLY_{only}_SMOKE": "true"}).calls if "pytest" in one
    ]
    assert calls and all(" ngpu=2 " in call for call in calls)
    assert set(re.findall(r"nproc_per_node=(\d+)", " ".join(calls))) <= {"2"}


def test_nothing_runs_after_a_broken_environment(build):
    assert build("-s", MACHINE="npu 2", FAIL="*test_environment.py*").suites == ["environment"]
    done = build("-s", MACHINE="backend npu cannot run", BROKEN="4")
    assert (done.returncode, done.suites) == (4, []) and "error: backend npu cannot run" in done.stderr


def test_after_a_failure_the_other_suites_run_and_the_reports_are_written(build):
    done = build("-s", "--generate-report", FAIL="*integration_test.py*")
    assert (done.returncode, len(done.suites)) == (1, 3) and "core: FAILED" in done.stdout
    assert "--titancheck-html" in done.calls[1] and "coverage_report" in done.calls[-2]


def test_an_earlier_result_does_not_stand_in_for_a_suite_that_crashed(build, root):
    build("-s", ONLY_CORE_SMOKE="true")
    (root / "test_reports/core/notes.txt").touch()
    done = build("-s", ONLY_CORE_SMOKE="true", CRASH="*-m pytest*")
    assert done.returncode == 4 and "--not-run core: it left no results" in done.calls[-1]
    assert [path.name for path in (root / "test_reports/core").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("option", "variables", "code"),
    [
        ("-u", {}, 0),
        ("-u", {"RUN_TORCHTITAN_UT": "true"}, 4),
        ("-u", {"TORCHTITAN_DIR": "typo"}, 4),
        ("-s", {"ONLY_UPSTREAM_SMOKE": "true"}, 4),
    ],
)
def test_without_a_checkout_upstream_is_not_run_and_fails_if_it_was_asked_for(build, option, variables, code):
    done = build(option, CRASH="*fetch.py*", **variables)
    assert done.returncode == code and "not run: no way to get it" in done.stdout
    assert "--not-run upstream" in done.calls[-1]


def test_a_suite_that_takes_too_long_fails(build):
    done = build("-s", ONLY_CORE_SMOKE="true", TIMEOUT_SECONDS="1", HANG="*-m pytest*")
    assert done.returncode == 1 and "stopped after TIMEOUT_SECONDS=1" in done.stdout
