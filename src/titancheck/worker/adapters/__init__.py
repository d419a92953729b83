"""What depends on a torchtitan version. An adapter is a module that offers what `v0_2` does.

The rest of titancheck names settings by their torchtitan 0.2 keys; an adapter translates.
"""

import importlib
import importlib.util
from typing import Any


def current() -> Any:
    # By shape, since a checkout's version number says little.
    name = "v0_3" if importlib.util.find_spec("torchtitan.trainer") else "v0_2"
    return importlib.import_module(f".{name}", __name__)
