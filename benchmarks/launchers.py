"""The default launcher against cold torchrun with no check, one case at a time. Medians of three runs.

python benchmarks/launchers.py edit|small|stock|core [RUNS]

edit   one case with parity, after a one-line edit of the trainer, with the libraries kept warm
small  twelve cases on the tiny model, from an empty cache
stock  twelve on torchtitan's debug model, and a bfloat16 step against a float32 one
core   the core suite as it stands, then with the cases and checks of release 5cb77bd
"""

import json
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import copy_of_trainer, edit, titancheck, write_cases

from titancheck import OverrideDefinitions
from titancheck.cases.loading import load_suite

COLD = ("--launcher", "torchrun", "--jobs", "1")
DEGREES = ("data_parallel_shard", "tensor_parallel", "context_parallel", "pipeline_parallel")
STOCK = "--model.flavor debugmodel"
# What 5cb77bd checked beside parity, data and replicas. It had no case of one rank.
RELEASED = {
    "resume": ("deepseek_v32_base", "async_checkpoint", "llama3_tp", "llama3_pp", "save_resume"),
    "export": ("llama3_fsdp", "qwen3_fsdp"),
}


@dataclass
class Timed:
    seconds: float
    steps: dict  # the records of the cases' own steps, by file

    def step_seconds(self, case=""):
        return [
            one["seconds"] for file, steps in self.steps.items() if file.startswith(case) for one in steps
        ]

    def has_the_records_of(self, cold):
        def numbers(steps):
            return [one | {"time": 0, "seconds": 0} for one in steps]

        same = (numbers(steps) == numbers(cold.steps[file]) != [] for file, steps in self.steps.items())
        return bool(self.steps) and all(same)


def case(name, *arguments, checks=("completes",)):
    return OverrideDefinitions([list(arguments)], "", name, checks=checks, stack="torchtitan")


def twelve(*arguments):
    return [
        case(f"{degree}-{seed}", *arguments, f"--parallelism.{degree}_degree 2", f"--debug.seed {seed}")
        for degree in DEGREES
        for seed in range(3)
    ]


def timed_in(folder, cases, *flags):
    options = ("--cases", write_cases(folder / "cases.py", cases), "--cache-dir", folder / "cache")
    began = time.perf_counter()
    done = titancheck("run", "out", "--backend", "cpu", *options, *flags, cwd=folder)
    seconds = time.perf_counter() - began
    assert done.returncode == 0, done.stdout + done.stderr
    records = {
        str(file.relative_to(folder / "out")): map(json.loads, file.read_text().splitlines())
        for file in folder.glob("out/*/runs/run-*/rank*.jsonl")
    }
    return Timed(
        seconds, {file: [one for one in all_ if one["is"] == "Step"] for file, all_ in records.items()}
    )


def from_nothing(cases, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return timed_in(Path(folder), cases, "--keep-warm", "0", *flags)


def unchecked(cases):
    return [replace(one, checks=["completes"]) for one in cases]


def after_an_edit():
    cases = [case("fsdp", "--model.flavor tiny_gqa", checks=["parity"])]
    with tempfile.TemporaryDirectory() as temporary:
        folder = copy_of_trainer(Path(temporary))
        for _ in range(2):  # the first leaves a keeper, and the second waits for it
            timed_in(folder, cases)
        cold = timed_in(folder, unchecked(cases), *COLD)
        line = ("models/llama3/model/model.py", "        return output\n", "        return output * 1\n")
        edit(folder / "torchtitan", [line])
        return {"after an edit": (cold, timed_in(folder, cases))}


def against_cold(cases):
    return {"twelve cases": (from_nothing(unchecked(cases), *COLD), from_nothing(cases[::-1]))}


def core():
    cases = load_suite(Path(__file__).parents[1] / "tests/smoke_tests/integration_test.py").cases

    def as_released(one):
        checks = [name for name in one.checks if name in ("parity", "data", "replicas")]
        return replace(one, checks=checks + [name for name in RELEASED if one.test_name in RELEASED[name]])

    released, later = [one for one in cases if one.ngpu > 1], [one for one in cases if one.ngpu == 1]
    cold, rest = (from_nothing(unchecked(part), *COLD) for part in (released, later))
    whole = Timed(cold.seconds + rest.seconds, cold.steps | rest.steps)
    return {
        "all checks": (whole, from_nothing(cases[::-1])),
        "the checks of 5cb77bd": (cold, from_nothing(list(map(as_released, released))[::-1])),
    }


def half_precision():
    kinds = ("bfloat16", "float32")
    cases = [
        case(kind, STOCK, f"--training.mixed_precision_param {kind}", "--training.steps 8") for kind in kinds
    ]
    done = from_nothing(cases, "--jobs", "1")
    half, full = (median(done.step_seconds(kind)) for kind in kinds)
    return half / full


def main(which, runs="3"):
    measure = {
        "edit": after_an_edit,
        "small": lambda: against_cold(twelve()),
        "stock": lambda: against_cold(twelve(STOCK)),
        "core": core,
    }[which]
    found = []
    for run in range(int(runs)):
        found.append(measure())
        for label, (cold, warm) in found[-1].items():
            print(f"run {run + 1}, {label}: {warm.seconds:.1f} s against {cold.seconds:.1f} s", flush=True)
    identical = all(warm.has_the_records_of(cold) for run in found for cold, warm in run.values())
    print(f"records are identical: {identical}")
    if which == "stock":
        print(f"a bfloat16 step takes {median(half_precision() for _ in found):.2f} times a float32 one")
    for label in found[0]:
        pairs = sorted((run[label] for run in found), key=lambda pair: pair[1].seconds / pair[0].seconds)
        cold, warm = pairs[len(pairs) // 2]
        print(
            f"{label}: {warm.seconds:.1f} s against {cold.seconds:.1f} s, "
            f"with {sum(warm.step_seconds()) / 2:.1f} s in the cases' own steps: "
            f"{cold.seconds / warm.seconds:.2f} times faster, {warm.seconds / cold.seconds:.0%} of the time"
        )
    return not identical


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
