"""Do the stages work on a real pretrained model? Downloads SmolLM2-135M-Instruct, and writes about 3 GB.

python benchmarks/sft_pretrained.py OUT

Three steps teach it little, so the gate is not expected to pass; every stage before it must.
"""

import sys
from pathlib import Path

from titancheck import cli
from titancheck.errors import ExitCode
from titancheck.report import store

OPTIONS = """
--backend cpu --model HuggingFaceTB/SmolLM2-135M-Instruct --games 12 --num-examples 2 --rollouts-per-example 1
-- --training.steps 3 --training.seq_len 256 --optimizer.lr 1e-4 --lr_scheduler.warmup_steps 1
"""

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if (code := cli.main(["sft", sys.argv[1], *OPTIONS.split()])) not in (ExitCode.PASSED, ExitCode.FAILED):
        sys.exit(code)
    *stages, _ = store.load(Path(sys.argv[1])).cases
    passed = [stage.name for stage in stages if stage.status == "passed"]
    print(f"{len(passed)} of the {len(stages)} stages before the gate pass")
    sys.exit(len(passed) != len(stages))
