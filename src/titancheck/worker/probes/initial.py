"""Each shard's statistics as it was initialised, and a mark of the random stream that it came from."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from ..journal import Journal
from ..protocol import Drawn, Fusion, Initial
from ..titan.trainer import View
from . import shards

_RANKED = 24  # two streams rank this many values alike once in 24! times
_MOST_SUMMED = 1 << 20


def attach(view: View, fusions: Mapping[str, Fusion], journal: Journal) -> None:
    """The model is as its own code initialised it: nothing has been loaded yet."""
    journal.write(Initial(torch.initial_seed(), view.rank_along("pp"), tuple(_drawn(view, fusions))))


def _drawn(view: View, fusions: Mapping[str, Fusion]) -> Iterator[Drawn]:
    for name, parameter in shards.parameters(view.model_parts).items():
        for shard in shards.unfused(shards.shard_of(name, parameter), fusions):
            values = shards.values(parameter)[shard.within]
            some = values.ravel()[:: values.size // _MOST_SUMMED | 1].astype(float)
            squares = some * some
            moments = (some.size, *(float(one.sum()) for one in (some, squares, squares * some, squares**2)))
            pieces = values if values.ndim == 3 else [values] if values.ndim == 2 else []
            yield Drawn(
                shard.name, shard.key, moments, tuple(_order(one.ravel()[:_RANKED]) for one in pieces)
            )


def _order(values: np.ndarray) -> str:
    """It is the same for any scale and mean. Empty for constants, ramps and waves."""
    turns = np.count_nonzero(np.diff(np.sign(np.diff(values))))
    if len(set(values)) < _RANKED * 3 // 4 or turns < _RANKED // 3:
        return ""
    return bytes(values.argsort(kind="stable").tolist()).hex()
