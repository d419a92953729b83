"""Lets the forks of one parent share what DTensor works out about each operator's results.

DTensor runs an operator on fake tensors the first time that it meets those shapes, in every rank again. Only
the results' shapes, strides and types are shared, and only for torch's own operators. Each rank still chooses
its placements and collectives.
"""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._sharding_prop import ShardingPropagator

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


def share_through(file: Path) -> None:
    work_out = getattr(ShardingPropagator, "_propagate_tensor_meta_non_cached", None)
    if not (work_out and work_out.__code__.co_filename.endswith("_sharding_prop.py")):  # or the stack's own
        return
    journal = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    @functools.cache
    def known() -> dict[str, str]:
        return dict(line.split(" ", 1) for line in file.read_text().split("\n")[:-1])

    def recall(propagator: Any, call: Any) -> Any:
        try:
            modes = (
                torch.get_default_dtype(),
                torch.is_autocast_enabled("cpu"),
                torch.get_autocast_dtype("cpu"),
            )
            given = call.op.name(), modes, call.args_schema, [*call.kwargs_schema.items()]
            key = hashlib.sha256(repr(_described(given)).encode()).hexdigest()
        except TypeError:
            return work_out(propagator, call)
        if key in known():
            return _result(json.loads(known()[key]))
        result = work_out(propagator, call)
        if call.op.namespace == "aten":
            known()[key] = json.dumps(_stored(result))
            os.write(journal, f"{key} {known()[key]}\n".encode())
        return result

    ShardingPropagator._propagate_tensor_meta_non_cached = recall


def _described(value: Any) -> Any:
    """Raises TypeError for what text cannot stand for, such as a tensor or a compiler's symbol."""
    if isinstance(value, DTensorSpec) and (meta := value.tensor_meta):
        return {"tensor": _described((meta.shape, meta.stride, meta.dtype))}
    if isinstance(value, list | tuple):
        return [_described(one) for one in value]
    if type(value) not in _PLAIN:
        raise TypeError
    return value


def _stored(result: Any) -> Any:
    if isinstance(result, TensorMeta):
        return "tensor", [result.shape, result.stride, str(result.dtype).removeprefix("torch.")]
    return None if result is None else (type(result).__name__, [_stored(one) for one in result])


def _result(stored: Any) -> Any:
    match stored:
        case ["tensor", [shape, stride, dtype]]:
            return TensorMeta(torch.Size(shape), tuple(stride), getattr(torch, dtype))
        case [kind, parts]:
            return (tuple if kind == "tuple" else list)(map(_result, parts))
    return None
