import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from titancheck import OverrideDefinitions as Case
from titancheck.cases.loading import Suite
from titancheck.cases.matrix import RING_ATTENTION
from titancheck.errors import UsageError
from titancheck.plan.config import SHIPPED
from titancheck.plan.planning import make_plan, rank_environment
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target
from titancheck.runner import case_folder
from titancheck.worker.redact import remember

TARGET = Target("echo", "3.11", {}, "cpu", "", (), "CPU")
STACK = Stack("torchtitan", "torchtitan.train", "0.2.2", (), False)


@pytest.fixture
def plan(tmp_path):
    def make(case, target=TARGET, **settings):
        chosen = Settings(cache_dir=tmp_path / "cache", **settings)
        return make_plan(case, Suite((case,)), chosen, target, lambda _: STACK, tmp_path / "o u t")

    return make


def test_the_shipped_base_config_is_the_core_suites():
    assert SHIPPED.read_text() == (Path(__file__).parents[2] / "smoke_tests/base_test.toml").read_text()


def test_the_last_value_of_a_key_wins(plan):
    argv = plan(Case([["--training.steps 2", "--training.steps=3"]], "", "a")).argv(0)
    assert argv[2:] == ["--training.steps", "3"]


def test_a_case_names_the_dump_folder_of_one_that_it_needs(plan, tmp_path):
    case = Case([["--checkpoint.initial_load_path {dump:first}/checkpoint"]], "", "a", needs=["first"])
    assert str(tmp_path / "o u t/first/dump/checkpoint") in plan(case).argv(0)
    with pytest.raises(UsageError, match=r"Add needs=\['first'\]"):
        plan(replace(case, needs=[]))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case([[]], "", "a", 2, True), "disabled"),
        (Case([[]], "", "a", 4), "needs 4 ranks, and --ngpu is 2"),
        (Case([[]], "", "a", backends=["npu"], reason="a kernel"), "needs backend npu: a kernel"),
    ],
)
def test_a_case_that_cannot_run_says_why(plan, case, reason):
    assert plan(case, ngpu=2).not_run == reason


def test_unless_ngpu_says_so_no_case_is_left_out_for_its_size(plan):
    large = Case([[]], "", "a", 4)
    assert plan(large).stack
    on_two = plan(large, replace(TARGET, backend="cuda", devices=(0, 1)))
    assert (on_two.not_run, on_two.cannot_run.partition(".")[0]) == ("", "needs 4 devices, and there are 2")


@pytest.mark.parametrize(
    ("package", "reason"),
    [
        ("PyYAML", ""),
        ("pyyaml[extra]>=5", ""),
        ("json", ""),
        ("absent; python_version < '3'", ""),
        ("PyYAML<5", "needs PyYAML<5, and 6.0 is installed"),
        ("no-such-thing", "needs no-such-thing, which is not installed"),
    ],
)
def test_packages_are_named_as_for_pip_or_for_import(plan, package, reason):
    target = replace(TARGET, python=sys.executable, distributions={"pyyaml": "6.0"})
    assert plan(Case([[]], "", "a", packages=[package]), target).not_run == reason


def test_an_unwritable_cache_is_named_and_no_cache_needs_none(plan, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UsageError, match="--cache-dir"):
        plan(Case([[]], "", "a"))
    assert plan(Case([[]], "", "a"), no_cache=True).stand_ins.is_dir()


def test_a_rerun_clears_its_own_files_and_no_others(plan):
    made = plan(Case([[]], "", "a"))
    case_folder.prepare(made)
    (made.folder / "dump").mkdir()
    (made.folder / "notes.txt").write_text("mine")
    case_folder.prepare(made)
    assert not (made.folder / "dump").exists()
    assert (made.folder / "notes.txt").read_text() == "mine"


def test_a_strangers_log_is_not_overwritten(plan):
    made = plan(Case([[]], "", "a"))
    made.folder.mkdir(parents=True)
    (made.folder / "test.log").write_text("mine")
    with pytest.raises(UsageError, match="not written by titancheck"):
        case_folder.prepare(made)
    assert (made.folder / "test.log").read_text() == "mine"


def test_repro_keeps_text_as_text_and_holds_no_secret(plan, tmp_path):
    hostile = "a b; $(touch x) `y` 'z'"
    secrets = {"HF_TOKEN": "hunter2-secret", "LOGIN": "me:hunter2-secret"}
    made = plan(Case([["--job.description", hostile]], "", "a", env_vars=secrets))
    remember(secrets)
    case_folder.prepare(made)
    script = made.folder / "repro.sh"
    assert "hunter2" not in script.read_text()
    env = {"HF_TOKEN": "set", "LOGIN": "set", "PATH": "/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    assert hostile in subprocess.run(["sh", script], env=env, capture_output=True, text=True).stdout


def on_two_npus(torch_npu):
    return replace(TARGET, backend="npu", devices=(4, 5), distributions={"torch_npu": torch_npu})


@pytest.mark.parametrize(
    "file", ["integration_test", *(f"features/test_{one}" for one in ("training", "layouts", "compile"))]
)
def test_the_suites_stay_within_two_npus(plan, file):
    cases = runpy.run_path(str(Path(__file__).parents[2] / f"smoke_tests/{file}.py"))[
        "generate_smoke_tests"
    ]()
    for made in (plan(case, on_two_npus("2.13.0"), ngpu=2) for case in cases):
        assert not made.cannot_run and (made.not_run or max(made.case.ngpu, made.most_ranks) <= 2)


def test_a_requirement_may_bind_one_backend_only(plan):
    case = Case([[]], "", "a", packages=[RING_ATTENTION])
    assert "2.10.0 is installed" in plan(case, on_two_npus("2.10.0")).not_run
    assert plan(case, on_two_npus("2.11.0")).not_run == plan(case).not_run == ""


def test_npus_sum_in_one_order_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.setenv("HCCL_DETERMINISTIC", "strict")
    env = rank_environment(on_two_npus("2.13.0"))
    assert (env["HCCL_DETERMINISTIC"], env["CLOSE_MATMUL_K_SHIFT"]) == ("strict", "1")
    assert "CLOSE_MATMUL_K_SHIFT" not in rank_environment(TARGET)
