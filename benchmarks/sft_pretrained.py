"""Do the stages work on a real pretrained model? Downloads SmolLM2-135M-Instruct, and writes about 3 GB.

python benchmarks/sft_pretrained.py OUT

Four steps teach it little, so its loss need not fall far enough. Every other check must pass.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

from titancheck import cli
from titancheck.errors import ExitCode
from titancheck.report import store

OPTIONS = """
--backend cpu --model HuggingFaceTB/SmolLM2-135M-Instruct --max-tokens 8
-- --training.steps 4 --training.seq_len 64 --optimizer.lr 1e-4 --lr_scheduler.warmup_steps 1
"""
SUMS = [
    {"instruction": f"What is {a} plus {b}?", "input": "", "output": f"{a} plus {b} is {a + b}."}
    for a, b in itertools.product(range(12), repeat=2)
]

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "sums.json")).write_text(json.dumps(SUMS))
        code = cli.main(["sft", sys.argv[1], f"--data={data}", *OPTIONS.split()])
    if code not in (ExitCode.PASSED, ExitCode.FAILED):
        sys.exit(code)
    passed = {
        one.name
        for stage in store.load(Path(sys.argv[1])).cases
        for one in stage.checks
        if one.status == "passed"
    }
    sys.exit("agreement" not in passed)  # the last check, which runs only if every earlier stage passed
