"""What every rank runs: `python entry.py SPEC [trainer arguments]`. titancheck need not be installed."""

import gc
import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "titancheck_worker"

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # As under `python -m`, the working directory comes first; our own modules must shadow nothing.
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if Path(entry).resolve() != here)]
    found = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py")
    assert found and found.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(found)
    found.loader.exec_module(sys.modules[PACKAGE])
    sys.exit(importlib.import_module(f"{PACKAGE}.tasks").main(Path(sys.argv[1]), sys.argv[2:]))
elif __name__ == "__mp_main__":
    # A process that a rank spawns imports torch anew; rarer collections save it half a second.
    gc.set_threshold(100_000)
