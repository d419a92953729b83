"""The default launcher against cold torchrun, one case at a time, each from an empty cache.

python benchmarks/launchers.py small|core
"""

import json
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import results_in, titancheck, write_cases

from titancheck import OverrideDefinitions
from titancheck.cases.loading import load_suite

ROOT = Path(__file__).parents[1]
COLD = ("--launcher", "torchrun", "--jobs", "1")
DEGREES = ("data_parallel_shard", "data_parallel_replicate", "tensor_parallel", "pipeline_parallel")
SMALL = [
    OverrideDefinitions(
        [[f"--parallelism.{degree}_degree 2", f"--debug.seed {seed}"]],
        "",
        f"{degree}-{seed}",
        checks=["completes"],
        stack="torchtitan",
    )
    for degree in DEGREES
    for seed in range(3)
]


def measure(label, cases, *flags, memory=False):
    """Seconds, and each case's step records without their times."""
    peak, finished = [0], threading.Event()

    def sample():
        while memory and not finished.wait(0.2):
            peak[0] = max(peak[0], sum(map(_bytes_of, psutil.Process().children(recursive=True))))

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        file = write_cases(folder / "cases.py", cases)
        options = ("--cases", file, "--backend", "cpu", "--cache-dir", folder / "cache")
        threading.Thread(target=sample).start()
        began = time.perf_counter()
        try:
            # Not run_cases(), which spares itself the one cold launch of a default run.
            done = titancheck("run", "out", *options, *flags, cwd=folder)
        finally:
            finished.set()
        seconds = time.perf_counter() - began
        assert done.returncode == 0, done.stdout
        results = results_in(folder / "out")
        files = sorted(folder.glob("out/*/runs/run-*/rank*.jsonl"))
        steps = [
            [event for event in map(json.loads, file.read_text().splitlines()) if event["is"] == "Step"]
            for file in files
        ]
    spans = [span for case in results.values() for span in case["spans"]]
    training = sum(event["seconds"] for events in steps for event in events) / 2
    print(
        f"{label}: {seconds:.1f} s; "
        f"{len(spans)} launches take {sum(span['end'] - span['start'] for span in spans):.1f} s, "
        f"and the cases' own steps {training:.1f} s" + f"; peak memory {peak[0] / 1e9:.1f} GB" * memory
    )
    return seconds, [[event | {"time": 0, "seconds": 0} for event in events] for events in steps]


def _bytes_of(process):
    try:
        return process.memory_info().rss  # counts a fork's shared pages again, so it is an upper bound
    except psutil.Error:
        return 0


def main(which):
    cases = SMALL if which == "small" else load_suite(ROOT / "tests/smoke_tests/integration_test.py").cases
    cold, cold_steps = measure(
        "torchrun, completes", [replace(case, checks=["completes"]) for case in cases], *COLD
    )
    warm, warm_steps = measure("default", cases[::-1], memory=which == "core")
    print(
        f"{cold / warm:.2f} times faster ({warm / cold:.0%} of the time); records are identical: "
        f"{cold_steps == warm_steps}"
    )
    return cold_steps != warm_steps


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
