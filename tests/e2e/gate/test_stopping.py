"""However titancheck is stopped, no rank lives on, and the run does not look green."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from planting import run_cases, write_cases


def ranks_of(prefix, owner=None):
    files = [prefix.with_name(f"{prefix.name}{rank}") for rank in (0, 1)]
    deadline = time.monotonic() + 180
    while not all(file.exists() and file.read_text() for file in files):
        if not owner or owner.poll() is not None or time.monotonic() > deadline:
            owner and owner.kill()
            pytest.fail("the ranks never started")
        time.sleep(0.1)
    return [int(file.read_text()) for file in files]


@pytest.mark.parametrize(
    ("number", "launcher", "code"),
    [
        (signal.SIGINT, "warm", 2),
        (signal.SIGTERM, "warm", 2),
        (signal.SIGKILL, "warm", -9),
        (signal.SIGKILL, "torchrun", -9),
    ],
)
def test_a_signal_ends_every_process(folder, case, number, launcher, code):
    name = f"{number.name}-{launcher}"
    cases = [
        # It comes first in the session, so the other ends out of turn.
        case("stuck", meddle="hang", env={"SHOW": str(folder / name)}, needs=["first"], launcher=launcher),
        case("first"),
    ]
    command = [
        sys.executable,
        "-m",
        "titancheck",
        "run",
        name + "-out",
        "--cases",
        write_cases(folder / "cases.py", cases),
    ]
    command += [
        "--backend",
        "cpu",
        "--cache-dir",
        folder / f"{name}-cache",
    ]  # no durations to sort by
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as owner:
        ranks = ranks_of(folder / name, owner)
        # A keeper's forks are not below the owner.
        agents = [psutil.Process(rank).parent() for rank in ranks]
        tops = [psutil.Process(owner.pid), *(agent.parent() for agent in agents)]
        started = [process for top in tops for process in (top, *top.children(recursive=True))]
        owner.send_signal(number)
        assert owner.wait(30) == code
    assert [
        one for one in psutil.wait_procs(started, timeout=15)[1] if one.status() != psutil.STATUS_ZOMBIE
    ] == []
    results = json.loads((folder / f"{name}-out/results.json").read_text())
    assert (results["complete"], [one["name"] for one in results["cases"]]) == (False, ["first"])


def test_a_timeout_ends_the_ranks(folder, case):
    done, cases = run_cases(
        folder, [case("slow", meddle="hang", env={"SHOW": str(folder / "slow")}, timeout=3)]
    )
    assert (done.returncode, cases["slow"]["checks"]["completes"]["detail"]) == (
        1,
        "the case ran out of time",
    )
    assert not any(map(psutil.pid_exists, ranks_of(folder / "slow")))
