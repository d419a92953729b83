"""`parity` from an empty cache against `completes`: time and peak memory, at 8M and 85M parameters."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import results_in, titancheck

from titancheck.launch.records import read_records
from titancheck.worker.protocol import End

FLAVOURS = """
from dataclasses import replace

from torchtitan.models.llama3 import llama3_args

for name, dim, layers in (("8M", 256, 8), ("85M", 768, 12)):
    llama3_args[name] = replace(llama3_args["debugmodel"], dim=dim, n_layers=layers)
"""


def measure(flavour, check):
    """The seconds, and the peak in MB of the fullest rank of each launch."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "sizes.py").write_text(FLAVOURS)
        flags = ("--stack=torchtitan", "--backend=cpu", "--no-cache", "--out=out", f"--checks={check}")
        began = time.monotonic()
        done = titancheck(
            "verify",
            *flags,
            "--",
            "--experimental.custom_import=sizes",
            f"--model.flavor={flavour}",
            cwd=folder,
        )
        seconds = time.monotonic() - began
        assert done.returncode == 0, done.stdout + done.stderr
        peaks = {}
        for span in results_in(folder / "out")["verify"]["spans"]:
            launch = (folder / "out" / span["rank_logs"][0]).parent
            ranks = read_records("", launch, len(span["rank_logs"])).ranks
            peaks[span["label"]] = max(rank.the(End).peak_bytes for rank in ranks) / 1e6
            print(f"  {span['label']}: {span['end'] - span['start']:.1f} s, {peaks[span['label']]:.0f} MB")
    return seconds, peaks


def main(*flavours):
    for flavour in flavours or ("8M", "85M"):
        (plain, alone), (checked, peaks) = (measure(flavour, check) for check in ("completes", "parity"))
        own, reference = (peaks[label] / alone["run 1"] for label in ("parity", "reference"))
        print(f"{flavour}: {checked:.0f} s against {plain:.0f} s, a ratio of {checked / plain:.1f}")
        print(f"{flavour}: memory ratio {own:.2f}, and {reference:.2f} in the one-rank reference")


if __name__ == "__main__":
    main(*sys.argv[1:])
