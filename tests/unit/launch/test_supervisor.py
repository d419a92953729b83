import signal
import subprocess
import sys
import time

import psutil
import pytest

from titancheck.launch.supervisor import Supervised

# Leaves a grandchild in a session of its own, which ignores TERM.
STUBBORN = "setsid sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 60' & wait"


def grandchild(folder):
    for _ in range(500):
        if (folder / "pid").exists() and (text := (folder / "pid").read_text().strip()):
            return psutil.Process(int(text))
        time.sleep(0.01)
    raise AssertionError("it never started")


@pytest.mark.parametrize(
    ("command", "code"), [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["no-such"], 127)]
)
def test_the_exit_code_is_passed_on(tmp_path, command, code):
    with Supervised(command, tmp_path / "log") as process:
        assert process.wait(20) == code


def test_stop_kills_what_ignores_term(tmp_path):
    with Supervised(["sh", "-c", STUBBORN], tmp_path / "log", cwd=tmp_path, grace=0.1):
        leaked = grandchild(tmp_path)
    assert not leaked.is_running()


def test_nothing_outlives_a_killed_owner(tmp_path):
    program = (
        "import pathlib, time; from titancheck.launch.supervisor import Supervised;"
        f"kept = Supervised(['sh', '-c', {STUBBORN!r}], pathlib.Path('log'), grace=0.1); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as owner:
        leaked = grandchild(tmp_path)
        owner.send_signal(signal.SIGKILL)
    assert not psutil.wait_procs([leaked], timeout=20)[1]
