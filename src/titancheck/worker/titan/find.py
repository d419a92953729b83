"""The first of several candidates that exists, or an error that names them all.

A candidate is a dotted path from an object, such as "layers.0.attention", or "module:path".
"""

import importlib
from typing import Any

_ABSENT = object()


class NotFound(Exception):
    def __init__(self, what: str, *tried: str) -> None:
        super().__init__(f"titancheck cannot find {what} in this trainer. It tried: {', '.join(tried)}")


def find(what: str, *candidates: str, on: Any = None) -> Any:
    if (found := optional(*candidates, on=on, default=_ABSENT)) is _ABSENT:
        raise NotFound(what, *candidates)
    return found


def optional(*candidates: str, on: Any = None, default: Any = None) -> Any:
    found = (_follow(candidate, on) for candidate in candidates)
    return next((one for one in found if one is not _ABSENT), default)


def place(what: str, *candidates: str, on: Any = None) -> tuple[Any, str]:
    """The owner and the name, for a thing that is to be wrapped or replaced."""
    for candidate in candidates:
        if _follow(candidate, on) is not _ABSENT:
            name = candidate.replace(":", ".").rpartition(".")[2]
            return _follow(candidate.removesuffix(name), on), name
    raise NotFound(what, *candidates)


def _follow(candidate: str, node: Any) -> Any:
    module, _, path = candidate.rpartition(":")
    if module:
        try:
            node = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # it is there, and needs a package that is not
            return _ABSENT
    for part in filter(None, path.split(".")):
        if isinstance(node, list | tuple) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        elif (node := getattr(node, part, _ABSENT)) is _ABSENT:
            break
    return node
