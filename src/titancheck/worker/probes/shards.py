"""Where a rank's share of a tensor lies in the whole, and digests that do not depend on the layout.

Nothing here communicates: no rank ever holds more of the model than it already did.
"""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor

from ..protocol import Fusion

_SIDE = 32
SKETCH_SIZE = _SIDE**2
_CHUNK = 1 << 22
_WRAPPERS = re.compile(r"(_checkpoint_wrapped_module|_orig_mod)(\.|$)")
_positions: dict[Any, tuple[np.ndarray, ...]] = {}


def plain_name(name: str) -> str:
    return _WRAPPERS.sub("", name).rstrip(".")


def parameters(parts: Iterable[torch.nn.Module]) -> dict[str, torch.Tensor]:
    """Those that are trained. After a forward pass alone, as in validation, FSDP leaves whole copies out."""
    found = {}
    for part in parts:
        sharded = {id(getattr(one, "_unsharded_param", None)): one.sharded_param for one in _of_fsdp(part)}
        for name, parameter in part.named_parameters(remove_duplicate=False):
            found[plain_name(name)] = sharded.get(id(parameter), parameter)
    return found


def _of_fsdp(part: torch.nn.Module) -> Iterator[Any]:
    for state in (one._get_fsdp_state() for one in part.modules() if isinstance(one, FSDPModule)):
        groups = (
            state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
        )
        yield from (one for group in groups if group for one in group.fsdp_params)


def saved_buffers(parts: Iterable[torch.nn.Module]) -> dict[str, torch.Tensor]:
    return {
        plain_name(f"{path}.{name}").lstrip("."): buffer
        for part in parts
        for path, module in part.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    }


def local(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor._local_tensor if isinstance(tensor, DTensor) else tensor).detach()


def values(tensor: torch.Tensor) -> np.ndarray:
    """This rank's share as float32, which holds every narrower type exactly. It may be no copy."""
    return local(tensor).to("cpu", torch.float32).numpy()


def mix(numbers: np.ndarray, *salt: object) -> np.ndarray:
    """SplitMix64: well-spread bits from each number, the same on every rank and machine."""
    bits = numbers.astype(np.uint64) + np.uint64(
        (zlib.crc32(repr(salt).encode()) + 1) * 0x9E3779B97F4A7C15 % 2**64
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniform(numbers: np.ndarray, *salt: object) -> np.ndarray:
    """A value in [-1, 1) for each number."""
    return (mix(numbers, *salt) >> np.uint64(40)).astype(np.float32) / np.float32(2**23) - np.float32(1)


def _signs(positions: np.ndarray, count: int, salt: str) -> np.ndarray:
    """So many for each position."""
    words = mix(positions[:, None] * count + np.arange(-(-count // 64)), salt)
    bits = np.unpackbits(words.view(np.uint8), axis=1, count=count)
    return np.asarray(bits.astype(np.float32) * 2 - 1)


@dataclass(frozen=True)
class Shard:
    name: str
    shape: tuple[int, ...]  # of the whole tensor
    key: str  # ranks with one key hold copies; shards with different keys add up to the whole
    positions: tuple[np.ndarray, ...]  # in the whole, along each dimension
    within: tuple[Any, ...] = (...,)  # selects this shard from the local tensor, if that fuses several

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Stretches of the flattened shard, each with its elements' flat positions in the whole."""
        if not self.shape:
            yield slice(0, 1), np.zeros(1, np.int64)
            return
        inner = np.zeros(1, np.int64)
        for size, along in zip(self.shape[1:], self.positions[1:], strict=True):
            inner = (inner[:, None] * size + along).ravel()
        rows = max(1, _CHUNK // max(1, len(inner)))
        for start in range(0, len(self.positions[0]), rows):
            flat = (self.positions[0][start : start + rows, None] * math.prod(self.shape[1:]) + inner).ravel()
            yield slice(start * len(inner), start * len(inner) + len(flat)), flat

    def checksum(self, array: np.ndarray) -> int:
        """Changes with any bit; those of the shards add up, modulo 2**64, to that of the whole."""
        bits = array[self.within].ravel().view(np.uint32)
        return (
            sum(int(((mix(flat) | np.uint64(1)) * bits[part]).sum()) for part, flat in self.chunks()) % 2**64
        )

    def sketch(self, array: np.ndarray) -> np.ndarray:
        """The tensor as a matrix, between two of random signs. That is linear, so shards add up."""
        rows, columns = self.as_matrix()
        matrix = array[self.within].reshape(len(rows), len(columns))
        if len(self.shape) == 1:
            return np.asarray(matrix.T @ _signs(rows, SKETCH_SIZE, "rows")).ravel() / _SIDE
        # On one thread, as the rank is, and with no copy of the tensor.
        narrow = (torch.from_numpy(matrix) @ torch.from_numpy(_signs(columns, _SIDE, "columns"))).numpy()
        return np.asarray(_signs(rows, _SIDE, "rows").T @ narrow.astype(float)).ravel() / _SIDE

    def as_matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of its rows and columns, where all dimensions but the last count as rows."""
        if len(self.shape) == 1:
            return self.positions[0], np.zeros(1, np.int64)
        rows = np.zeros(1, np.int64)
        for size, along in zip(self.shape[:-1], self.positions[:-1], strict=True):
            rows = (rows[:, None] * size + along).ravel()
        return rows, self.positions[-1]

    def vector(self, array: np.ndarray, sketched: bool) -> np.ndarray:
        """This shard's share of what is compared: the flat whole, or its sketch."""
        if sketched and math.prod(self.shape) > SKETCH_SIZE:
            return self.sketch(array).astype(np.float32)
        vector = np.zeros(math.prod(self.shape), np.float32)
        for part, flat in self.chunks():
            vector[flat] = array[self.within].ravel()[part]
        return vector


def named_modules(parts: Iterable[torch.nn.Module]) -> dict[str, torch.nn.Module]:
    """A wrapper and what it wraps share a name, which here is the outer one's."""
    return {plain_name(name): one for part in parts for name, one in reversed(list(part.named_modules()))}


def shard_of(name: str, tensor: torch.Tensor) -> Shard:
    shape = tuple(tensor.shape)
    if not isinstance(tensor, DTensor):
        return Shard(name, shape, "", tuple(np.arange(size) for size in shape))
    mesh, placements = tensor.device_mesh, tuple(tensor.placements)
    key = ",".join(
        str(at) for at, how in zip(mesh.get_coordinate(), placements, strict=True) if not how.is_replicate()
    )
    layout = (id(mesh), placements, shape)
    if layout not in _positions:
        _positions[layout] = tuple(_along(dim, tensor) for dim in range(len(shape)))
    return Shard(name, shape, key, _positions[layout])


def _along(dim: int, tensor: DTensor) -> np.ndarray:
    """Let torch cut a ruler as it cut the tensor: that covers uneven and strided shards too."""
    cuts = [how if getattr(how, "dim", None) == dim else Replicate() for how in tensor.placements]
    if all(how.is_replicate() for how in cuts):
        return np.arange(tensor.shape[dim])
    ruler = torch.arange(tensor.shape[dim]).view([-1 if axis == dim else 1 for axis in range(tensor.ndim)])
    return (
        distribute_tensor(ruler, tensor.device_mesh, cuts, src_data_rank=None)
        .to_local()
        .cpu()
        .numpy()
        .ravel()
    )


def unfused(shard: Shard, rules: Mapping[str, str | Fusion]) -> list[Shard]:
    """The shard under the names that the parameter had before a converter renamed or fused it."""
    for ending, rule in rules.items():
        if not f".{shard.name}".endswith(f".{ending}"):
            continue
        stem = shard.name.removesuffix(ending)
        if isinstance(rule, str):
            return [Shard(stem + rule, shard.shape, shard.key, shard.positions)]
        dim, shares = rule.dim, rule.shares or [1] * len(rule.parts)
        edges = np.cumsum([0, *shares]) * shard.shape[dim] // sum(shares)
        parts = []
        for part, low, high in zip(rule.parts, edges, edges[1:], strict=False):
            inside = np.flatnonzero((shard.positions[dim] >= low) & (shard.positions[dim] < high))
            shape, positions = list(shard.shape), list(shard.positions)
            shape[dim], positions[dim] = int(high - low), positions[dim][inside] - low
            parts.append(
                Shard(stem + part, tuple(shape), shard.key, tuple(positions), (*[slice(None)] * dim, inside))
            )
        return parts
    return [shard]
