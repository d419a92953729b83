"""Does `explore` find faults that need two features, and how soon? All are planted in one copy of torchtitan.

python benchmarks/explore_faults.py OUT [MINUTES SEED]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from planting import copy_of_trainer, titancheck

from titancheck.report import store

SKEW = """        if {when}:
            for name, weight in (one for part in self.model_parts for one in part.named_parameters()):
                if name.endswith("{name}"):
                    weight.register_hook(lambda gradient: gradient * 1.01)
"""
LOADED = '        logger.info(f"Training starts at step {self.step + 1}")\n'
# By the features that each needs: the line after which it goes, and its code.
FAULTS = {
    "tp + activation_checkpoint.mode=full": (
        LOADED,
        SKEW.format(
            when='self.parallel_dims.tp_enabled and job_config.activation_checkpoint.mode == "full"',
            name="wo.weight",
        ),
    ),
    "pp + accumulation": (
        LOADED,
        SKEW.format(
            when="self.parallel_dims.pp_enabled and self.gradient_accumulation_steps > 1",
            name="ffn_norm.weight",
        ),
    ),
    "cp + checkpoint": (
        LOADED,
        """        if self.step and self.parallel_dims.cp_enabled:
            for optimizer in self.optimizers:
                for state in optimizer.state.values():
                    state["exp_avg"].zero_()
""",
    ),
    "fsdp + validation": (
        "                    self.validator.validate(self.model_parts, self.step)\n",
        """                    if self.parallel_dims.dp_shard_enabled:
                        self.lr_schedulers.step()
""",
    ),
}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, (minutes, seed) = Path(sys.argv[1]), sys.argv[2:] or ("15", "0")
    copy_of_trainer(folder, [("train.py", line, line + code) for line, code in FAULTS.values()])
    options = ["--backend=cpu", "--stack=torchtitan", f"--minutes={minutes}", f"--seed={seed}"]
    print(titancheck("explore", "out", *options, cwd=folder).stdout)
    results, found = store.load(folder / "out"), (folder / "out" / "found.py").read_text()
    for features in FAULTS:
        if f"{features}: " not in found:
            print(f"MISSED {features}")
            continue
        case = next(one for one in results.cases if one.description.endswith(f"tiny + {features}"))
        print(f"{features}: reduced after {(case.spans[-1].end - results.started) / 60:.1f} minutes")
    sys.exit(not all(f"{features}: " in found for features in FAULTS))
