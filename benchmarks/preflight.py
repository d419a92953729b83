"""How soon a misspelt key is refused: by the trainer itself, by a first preflight, and by a later one."""

import statistics
import subprocess
import sys
import tempfile
import time

MISSPELT = ["--training.seq_length", "64"]


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode and "length" in done.stderr, done.stderr
    return time.perf_counter() - began


def main() -> None:
    trainer = (
        "from titancheck.worker.prepare import prepare; prepare('cpu', True); import runpy; "
        "runpy.run_module('torchtitan_npu.entry', run_name='__main__')"
    )
    baseline = seconds(["-c", trainer, *MISSPELT])
    with tempfile.TemporaryDirectory() as cache:
        preflight = [
            "-m",
            "titancheck",
            "preflight",
            "--backend",
            "cpu",
            "--cache-dir",
            cache,
            "--",
            *MISSPELT,
        ]
        first = seconds(preflight)
        cached = statistics.median(seconds(preflight) for _ in range(9))
    for label, took in (("trainer", baseline), ("preflight, first", first), ("preflight, cached", cached)):
        print(f"{label:<18} {took:6.2f} s  {took / baseline:5.2f} × the trainer")


if __name__ == "__main__":
    main()
