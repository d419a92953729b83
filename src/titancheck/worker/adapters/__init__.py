"""What depends on a torchtitan version. An adapter is a module that offers what `v0_2` does.

The rest of titancheck names settings by their torchtitan 0.2 keys; an adapter translates.
"""

import importlib
import importlib.util
from typing import Any


def current() -> Any:
    # By shape, since a checkout's version number says little.
    marks = {"v0_4": "torchtitan.training_engine", "v0_3": "torchtitan.trainer"}
    name = next((name for name, module in marks.items() if importlib.util.find_spec(module)), "v0_2")
    return importlib.import_module(f".{name}", __name__)
