"""Does the default fine-tuning gate pass on every seed, and where does its time go?

python benchmarks/sft_seeds.py [SEED ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from titancheck.report import store

SCORES = ("format_reward", "partial_answer", "reward")


def timed(*arguments: str) -> tuple[subprocess.CompletedProcess[str], float]:
    start, env = time.monotonic(), {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, check=False)
    return done, time.monotonic() - start


def passes(seed: str, out: Path) -> bool:
    _, baseline = timed("-c", "from transformers import Qwen3ForCausalLM")
    command = ("-m", "titancheck", "sft", str(out), "--backend", "cpu", "--seed", seed)
    done, seconds = timed(*command)
    if done.returncode:
        print(f"seed {seed} FAILED\n{done.stdout}{done.stderr}")
        return False
    stages = store.load(out).cases
    scores = stages[-1].checks[0].data["scores"]
    print(
        f"seed {seed}:", *(f"{s} {scores[s]['before'][0]:.3f} -> {scores[s]['after'][0]:.3f}" for s in SCORES)
    )
    _, rerun = timed(*command)
    print(f"  {seconds:.0f} s, {seconds / baseline:.1f} x importing transformers; rerun {rerun:.1f} s")
    print("  " + ", ".join(f"{stage.name} {stage.seconds:.0f} s" for stage in stages), flush=True)
    return True


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [passes(seed, Path(folder, seed)) for seed in sys.argv[1:] or "01234"]
    print(f"{sum(verdicts)} of {len(verdicts)} seeds pass")
    sys.exit(not all(verdicts))
