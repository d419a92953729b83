"""What every rank runs: `python entry.py SPEC [trainer arguments]`. titancheck need not be installed."""

import gc
import importlib
import importlib.util
import os
import sys
from pathlib import Path

PACKAGE = "titancheck_worker"


def main(spec: Path, trainer_argv: list[str]) -> int:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]  # we must shadow nothing
    found = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py")
    assert found and found.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(found)
    found.loader.exec_module(sys.modules[PACKAGE])
    checkout, loads, protocol = (
        importlib.import_module(f"{PACKAGE}.{name}") for name in ("checkout", "loads", "protocol")
    )
    loads.watch()
    sys.path[:0] = checkout.import_path(Path.cwd())
    if isinstance(protocol.read_spec(spec)[1], protocol.Serve | protocol.Keep):
        return int(importlib.import_module(f"{PACKAGE}.keeper").main(spec))
    return int(importlib.import_module(f"{PACKAGE}.tasks").main(spec, trainer_argv))


if __name__ == "__main__":
    if "PYTHONHASHSEED" not in os.environ:
        # Ranks disagree on the order of a set, as in a real job, but in the same way each time.
        os.environ["PYTHONHASHSEED"] = str(int(os.environ.get("RANK", "0")) + 1)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
elif __name__ == "__mp_main__":
    # A process that a rank spawns imports torch anew; rarer collections save it half a second.
    gc.set_threshold(100_000)
