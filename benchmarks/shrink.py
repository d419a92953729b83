"""`verify --shrink --ngpu 8` on every config of a language model in a checkout.

python benchmarks/shrink.py CHECKOUT [PART_OF_A_NAME...]
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import results_in, titancheck


def outcome(case):
    """`verify` fails on a known defect, and names it."""
    wrong = [one for one in case["checks"].values() if one["status"] in ("failed", "known_defect")]
    new = [one for one in wrong if "\nknown defect " not in one["detail"]]
    if new:
        return "FAILED " + "; ".join(f"{one['name']}: {one['detail'][:400]}" for one in new)
    ids = (part.partition(":")[0] for one in wrong for part in one["detail"].split("\nknown defect ")[1:])
    return f"known defect {', '.join(dict.fromkeys(ids))}" if wrong else "passed"


def main(checkout, *names):
    for config in sorted(Path(checkout).absolute().glob("torchtitan*/models/**/train_configs/**/*.toml")):
        title = str(config.relative_to(Path(checkout).absolute())).partition("models/")[2]
        if "flux" in title or (names and not any(name in title for name in names)):
            continue
        with tempfile.TemporaryDirectory() as out:
            began, flags = time.monotonic(), ("--backend=cpu", "--launcher=warm", f"--out={out}")
            done = titancheck(
                "verify", "--shrink", "--ngpu=8", f"--config_path={config}", *flags, cwd=checkout
            )
            print(f"{title}: {time.monotonic() - began:.0f} s")
            for name, case in results_in(Path(out)).items() if done.returncode in (0, 1) else ():
                print(f"    {name}: {outcome(case)}", flush=True)
            if done.returncode not in (0, 1):
                print(f"    refused: {done.stderr.strip()[-600:]}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
