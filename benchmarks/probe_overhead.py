"""What the `completes` probe adds to a step: the real trainer, with the probe on every second step.

python benchmarks/probe_overhead.py
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import titancheck, write_cases

from titancheck import OverrideDefinitions

# Runs in each rank. The probe's wrappers are attributes of instances, so the bare trainer is what remains
# without them. Alternating within one run gives both the same machine.
ALTERNATE = """
import json, os, time
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.distributed import utils

load = CheckpointManager.load

def alternate(checkpointer, *args, **kwargs):
    trainer = checkpointer.states["train_state"]
    places = [(trainer, "train_step"), (trainer, "forward_backward_step")]
    places += [(trainer.metrics_processor, "log"), (utils, "clip_grad_norm_")]
    probed = [getattr(*place) for place in places]
    bare = [wrapper.args[0] for wrapper in probed]
    times = [[], []]

    def step(batches):
        chosen = (bare, probed)[trainer.step % 2]
        for place, function in zip(places[1:], chosen[1:]):
            setattr(*place, function)
        began = time.perf_counter()
        chosen[0](batches)
        times[trainer.step % 2].append(time.perf_counter() - began)
        if trainer.step == trainer.job_config.training.steps and os.environ["RANK"] == "0":
            with open("times.json", "w") as file:
                json.dump(times, file)

    trainer.train_step = step
    return load(checkpointer, *args, **kwargs)

CheckpointManager.load = alternate
"""


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "alternate.py").write_text(ALTERNATE)
        case = OverrideDefinitions(
            [["--training.steps 400", "--experimental.custom_import alternate"]],
            stack="torchtitan",
            checks=[],
        )
        # Half the steps go unrecorded, so this case fails by design.
        titancheck("run", "out", "--cases", write_cases(folder / "cases.py", [case]), cwd=folder)
        bare, probed = (
            statistics.median(times[5:]) for times in json.loads((folder / "times.json").read_text())
        )
    print(
        f"median step: {bare * 1e3:.2f} ms bare, {probed * 1e3:.2f} ms with the probe: "
        f"{probed / bare - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
