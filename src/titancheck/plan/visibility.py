"""The variables that limit which devices a process sees.

A device id is the number that such a variable would hold. Where CUDA_VISIBLE_DEVICES holds UUIDs, as for
MIG, it is a position in that list.
"""

import os
from collections.abc import Iterable

from titancheck.errors import UsageError

VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "npu": "ASCEND_RT_VISIBLE_DEVICES"}


def visible_devices(backend: str) -> dict[int, str] | None:
    """Each id that the environment allows, with its spelling there; None when it sets no limit."""
    variable = VARIABLES[backend]
    text = os.environ.get(variable)
    if text is None:
        return None
    if text.strip() in ("", "-1", "NoDevFiles"):
        return {}
    words = [word.strip() if backend == "cuda" else word for word in text.rstrip(",").split(",")]
    if backend == "cuda" and all(word.startswith(("GPU-", "MIG-")) for word in words):
        return dict(enumerate(words))
    # Both runtimes answer a bad list by dropping devices, without a word.
    if not all(word.isdecimal() for word in words) or len(set(map(int, words))) != len(words):
        raise UsageError(f"{variable} is '{text}'. It must be device ids such as 0,1, with none repeated.")
    ids = [int(word) for word in words]
    if backend == "npu" and ids != sorted(ids):
        raise UsageError(
            f"{variable} is '{text}', and torch-npu sees no device unless the ids ascend. "
            f"Set it to {','.join(map(str, sorted(ids)))}."
        )
    return {id_: str(id_) for id_ in ids}


def only_devices(backend: str, ids: Iterable[int]) -> dict[str, str]:
    """The environment in which a child sees just these devices."""
    if backend not in VARIABLES:
        return {}
    spelling = visible_devices(backend) or {}
    ordered = sorted(ids) if backend == "npu" else ids
    return {VARIABLES[backend]: ",".join(spelling.get(id_, str(id_)) for id_ in ordered)}
