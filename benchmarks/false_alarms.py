"""Healthy runs over seeds, layouts and both precisions: no check may fail.

Prints how near the comparisons came, and each known defect that showed.

python benchmarks/false_alarms.py [FIRST_SEED [SEEDS]]
"""

import itertools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import run_cases

from titancheck import OverrideDefinitions

MOE = "--model.name deepseek_v3"
LAYOUTS = {
    "fsdp": (2, []),
    "tp": (2, ["--parallelism.tensor_parallel_degree 2"]),
    "cp": (2, ["--parallelism.context_parallel_degree 2"]),
    "accumulation": (2, ["--training.local_batch_size 2", "--training.global_batch_size 16"]),
    "hsdp": (4, ["--parallelism.data_parallel_replicate_degree 2", "--training.local_batch_size 4"]),
    "fsdp_tp": (4, ["--parallelism.tensor_parallel_degree 2"]),
    "moe_fsdp": (2, [MOE, "--activation_checkpoint.mode full"]),
    "moe_ep": (2, [MOE, "--parallelism.expert_parallel_degree 2"]),
}


def main(first=1, seeds=3):
    cases = [
        OverrideDefinitions(
            [[*flags, f"--debug.seed {seed}", f"--training.mixed_precision_param {precision}"]],
            layout,
            f"{layout}-{precision}-{seed}",
            ranks,
            checks=["all"],
            precision="native",
            stack="torchtitan",
        )
        for (layout, (ranks, flags)), precision, seed in itertools.product(
            LAYOUTS.items(), ("float32", "bfloat16"), range(first, first + seeds)
        )
    ]
    with tempfile.TemporaryDirectory() as folder:
        _, results = run_cases(Path(folder), cases, "--ngpu", "4")
    for name, case in sorted(results.items()):
        tolerances = sorted(
            pair[1] for pair in case["checks"]["parity"]["data"].get("errors", {"": [0, 0]}).values()
        )
        shown = [
            one
            for one in case["checks"].values()
            if one["name"] in ("parity", "oracle") or one["status"] in ("failed", "known_defect")
        ]
        print(f"{name}: {case['status']}; median tolerance {tolerances[len(tolerances) // 2]:.1e}")
        print("".join(f"    {one['detail']}\n" for one in shown), end="")
    alarms = [name for name, case in results.items() if case["status"] not in ("passed", "known_defect")]
    print(f"{len(alarms)} false alarms in {len(results)} healthy runs")
    return bool(alarms)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
