"""For each fault of blame.toml: whether the failure names its module, and its line."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
import blaming


def main():
    faults = blaming.faults_in(Path(__file__).with_suffix(".toml"))
    with tempfile.TemporaryDirectory() as folder:
        details = blaming.run(Path(folder), faults)
    modules = [name for name in faults if blaming.names_the_module(details[name], faults[name])]
    lines = [name for name in faults if blaming.names_the_line(details[name])]
    for name in faults.keys() - (set(modules) & set(lines)):
        print(f"{name}: {details[name]}\n")
    print(f"of {len(faults)} faults, the module is named for {len(modules)} and the line for {len(lines)}")


if __name__ == "__main__":
    main()
