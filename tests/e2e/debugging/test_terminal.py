"""breakpoint(), --pdb and repro.sh, through a pseudo-terminal."""

import contextlib
import os
import pty
import select
import subprocess
import sys
import time

import pytest
from planting import FAULTS, SMALL, case_for, copy_of_trainer, results_in, run_cases, write_cases

from titancheck import OverrideDefinitions

STOPS = """\
        if os.environ.get("STOP") == os.environ["RANK"] and self.step == 2:
            breakpoint()
        if os.environ.get("RAISE") == os.environ["RANK"]:
            raise KeyError("planted")
        grad_norm = dist_utils.clip_grad_norm_("""
RUN = [sys.executable, "-m", "titancheck", "run", "out", "--cases=cases.py", "--backend=cpu"]


class Terminal:
    def __init__(self, command, cwd):
        self._ours, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        self.process, self.screen = subprocess.Popen(command, cwd=cwd, **streams), ""
        self._theirs = theirs

    def until(self, text):
        """What appears from now on, up to `text`."""
        start, deadline = len(self.screen), time.monotonic() + 240
        while text not in self.screen[start:]:
            if select.select([self._ours], [], [], 0.5)[0]:
                self.screen += os.read(self._ours, 65536).decode(errors="replace")
            else:
                assert self.process.poll() is None and time.monotonic() < deadline, self.screen
        return self.screen[start:]

    def answer(self, line, until):
        os.write(self._ours, f"{line}\n".encode())
        return self.until(until)

    def close(self):
        self.process.terminate()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    edits = [["train.py", "        grad_norm = dist_utils.clip_grad_norm_(", STOPS]]
    return copy_of_trainer(
        tmp_path_factory.mktemp("trainer"), edits + FAULTS["one_percent_gradient"]["edits"]
    )


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as held:
        yield lambda *command: held.enter_context(contextlib.closing(Terminal(command, tmp_path)))


def case(trainer, name, **variables):
    impatient = [SMALL, "--comm.train_timeout_seconds 2"]
    env = {"PYTHONPATH": str(trainer), **variables}
    return OverrideDefinitions([impatient], "", name, checks=["completes"], stack="torchtitan", env_vars=env)


def test_rank_1_stops_for_longer_than_any_timeout_and_the_case_passes(tmp_path, trainer, start):
    write_cases(tmp_path / "cases.py", [case(trainer, "stops", STOP="1")])
    terminal = start(*RUN, "--launcher=warm", "--hang-timeout=8", "-s")
    assert "[rank1]: " in terminal.until("(Pdb rank 1) ")
    assert "tensor([" in terminal.answer("p self.model_parts[0].norm.weight.grad.to_local()", "(Pdb rank 1) ")
    time.sleep(9)
    terminal.answer("continue", "out PASSED")
    assert terminal.process.wait() == 0


def test_without_a_terminal_the_breakpoint_is_named(tmp_path, trainer):
    triage = run_cases(tmp_path, [case(trainer, "stops", STOP="1")])[1]["stops"]["triage"]
    assert (triage["class"], triage["signature"]) == ("code", "breakpoint")
    assert "train.py:" in triage["cause"]


def test_pdb_stops_at_an_error_and_at_a_comparison_whose_launch_repro_replays(tmp_path, trainer, start):
    differs = case_for("one_percent_gradient", ["completes"], trainer)
    write_cases(tmp_path / "cases.py", [case(trainer, "a_crash", RAISE="1"), differs])
    terminal = start(*RUN, "--launcher=warm", "--pdb", "--checks=parity", "--retries=0")
    assert "KeyError: 'planted'" in terminal.until("(Pdb rank 1) ")
    assert "step=1" in terminal.answer("p f'step={self.step}'", "(Pdb rank 1) ")
    terminal.answer("continue", "(Pdb) ")
    ratio = "round(float(abs(ours[name]).sum() / abs(other[name]).sum()), 4)"
    terminal.answer("name = 'layers.1.attention.wv.weight'", "(Pdb) ")
    assert "1.01" in terminal.answer(f"p {ratio}", "(Pdb) ")
    terminal.answer("continue", "out FAILED")
    assert terminal.process.wait() == 1
    assert "parity" in results_in(tmp_path / "out")["one_percent_gradient"]["checks"]

    replay = start("env", "STOP=1", f"TMPDIR={tmp_path}", "sh", "out/one_percent_gradient/repro.sh")
    replay.until("(Pdb rank 1) ")
    assert "3" in replay.answer("p self.job_config.training.steps", "(Pdb rank 1) ")  # parity's, not 4
    replay.answer("continue", "Training completed")
    assert replay.process.wait() == 0
