"""pytest under a real torchrun, with faults planted on one rank."""

import os
import subprocess
import sys
import time

import pytest
from junitparser import JUnitXml

HEADER = """
import os, pathlib, time
import pytest, torch, torch.distributed as dist
"""


def torchrun(folder, tests, ranks=4):
    (folder / "test_ranks.py").write_text(HEADER + tests)
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={ranks}"]
    command += ["-m", "pytest", "--junitxml=junit.xml", "test_ranks.py"]
    env["TITANCHECK_BACKEND"] = "cpu"
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=140)
    cases = {case.name: case for suite in JUnitXml.fromfile(str(folder / "junit.xml")) for case in suite}
    return done, cases


@pytest.fixture(scope="module")
def faulty_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    done, cases = torchrun(
        folder,
        """
@pytest.mark.distributed(4)
def test_fault_on_rank_3(rank):
    assert rank != 3, "planted"

@pytest.fixture
def broken_on_rank_2(rank):
    if rank == 2:
        raise OSError("no such fixture")

@pytest.mark.distributed
def test_setup_fault(broken_on_rank_2):
    dist.barrier()

def test_skip_on_rank_1(rank):
    if rank == 1:
        pytest.skip("not here")

def test_subtest_on_rank_1(rank, subtests):
    for number in range(rank):
        with subtests.test():
            assert rank != 1

@pytest.mark.distributed(tp=2)
def test_healthy(mesh, device, rank, world_size):
    total = torch.tensor(rank, device=device)
    dist.all_reduce(total, group=mesh.get_group())
    assert (world_size, total.item()) == (4, [1, 5][rank // 2])

@pytest.mark.distributed(8)
def test_too_large():
    raise AssertionError

@pytest.mark.distributed
def test_others_wait(rank):
    if rank == 3:
        pathlib.Path("failed_at").write_text(str(time.time()))
        raise ValueError("planted before the collective")
    dist.barrier()

def test_never_reached():
    raise AssertionError
""",
    )
    return done, cases, time.time() - float((folder / "failed_at").read_text())


def test_a_fault_on_rank_3_alone_fails_the_test_with_its_traceback(faulty_run):
    done, cases, _ = faulty_run
    assert done.returncode != 0
    [failure] = cases["test_fault_on_rank_3"].result
    assert failure.message.startswith("rank 3: AssertionError: planted")
    assert 'assert rank != 3, "planted"' in failure.text


def test_the_ranks_stay_in_step_after_faults_and_skips(faulty_run):
    _, cases, _ = faulty_run
    assert "rank 2: OSError: no such fixture" in cases["test_setup_fault"].result[0].message
    assert cases["test_skip_on_rank_1"].result[0].message == "rank 1: not here"
    assert cases["test_subtest_on_rank_1"].result[0].message.startswith("rank 1: AssertionError")
    assert "needs 8 ranks" in cases["test_too_large"].result[0].message
    assert cases["test_healthy"].is_passed


def test_there_is_one_terminal_output(faulty_run):
    done, _, _ = faulty_run
    assert done.stdout.count("test session starts") == 1
    assert done.stdout.count("3 failed, 1 passed, 3 skipped, 1 error") == 1


def test_the_run_ends_when_the_others_wait_in_a_collective(faulty_run):
    _, cases, seconds = faulty_run
    [failure] = cases["test_others_wait"].result
    assert failure.message.startswith("rank 3: ValueError: planted before the collective")
    assert "ranks 0, 1, 2" in failure.text
    assert "dist.barrier()" in failure.text
    assert "the run ended at test_others_wait" in cases["test_never_reached"].result[0].message
    assert seconds < 30


def test_a_rank_that_dies_is_named_in_the_report(tmp_path):
    tests = """
def test_dies(rank):
    if rank == 1:
        os._exit(7)
    time.sleep(600)
"""
    done, cases = torchrun(tmp_path, tests, ranks=2)
    assert done.returncode != 0
    assert cases["test_dies"].result[0].message.startswith("rank 1: gave no answer")


def test_ranks_that_collect_different_tests_are_stopped(tmp_path):
    tests = """
@pytest.mark.parametrize("own", [os.environ["RANK"]])
def test_differs(own):
    pass
"""
    done, _ = torchrun(tmp_path, tests, ranks=2)
    assert done.returncode != 0
    assert "the ranks collected different tests" in done.stdout
