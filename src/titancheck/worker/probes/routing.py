"""Settles near-ties in MoE routing as the reference settled them.

When two experts score the same to within rounding, either choice is right, but the gradients differ.
The reference stores its close calls. A later run that meets a close call of its own looks for the same
scores among them, which needs no knowledge of the layout. A clear decision is never changed.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..journal import Journal
from ..protocol import ParityProbe
from . import shards


class Ties:
    def __init__(
        self,
        parts: Iterable[torch.nn.Module],
        is_router: Callable[[Any], bool],
        asked: ParityProbe,
        journal: Journal,
    ) -> None:
        self._width = asked.tie_width
        self._reference = Path(asked.follow) if asked.follow else None
        self._journal = journal
        self._stock = torch.topk
        self._calls: dict[str, list[np.ndarray]] = {}  # rows of scores, then chosen experts
        for part in parts:
            for name, module in part.named_modules():
                if is_router(module):
                    module.register_forward_pre_hook(functools.partial(self._enter, shards.plain_name(name)))
                    module.register_forward_hook(self._leave, always_call=True)

    def _enter(self, router: str, *_: Any) -> None:
        """Only inside a router: a function that is compiled elsewhere must find torch as it is."""
        torch.topk = functools.partial(self.topk, router)

    def _leave(self, *_: Any) -> None:
        torch.topk = self._stock

    @contextlib.contextmanager
    def step(self, step: int) -> Iterator[None]:
        self._calls = {}
        for file in sorted(self._reference.glob(f"rank*.ties{step}.npz")) if self._reference else ():
            for name, rows in np.load(file).items():
                self._calls.setdefault(name, []).append(rows)
        yield
        if self._calls and not self._reference:
            close: dict[str, Any] = {name: np.concatenate(rows) for name, rows in self._calls.items()}
            np.savez(self._journal.path(f"ties{step}.npz"), **close)

    def topk(self, router: str, scores: torch.Tensor, k: int, dim: int = -1, **options: Any) -> Any:
        best = self._stock(scores, k, dim, **options)
        experts = scores.shape[-1]
        if dim not in (scores.ndim - 1, -1) or k >= experts:
            return best
        with torch.utils._python_dispatch._disable_current_modes():
            chosen = shards.local(best.indices).cpu().numpy().copy()
            rows = shards.values(scores).reshape(-1, experts)
            if self._settle(f"{router} {experts} {k}", rows, chosen.reshape(-1, k)):
                shards.local(best.indices).data.copy_(torch.from_numpy(chosen))
                shards.local(best.values).data.copy_(
                    shards.local(scores).gather(-1, shards.local(best.indices))
                )
        return best

    def _settle(self, name: str, scores: np.ndarray, chosen: np.ndarray) -> bool:
        scores = np.nan_to_num(scores, neginf=-1e9)
        k = chosen.shape[1]
        ranked = -np.sort(-scores, axis=1)
        slack = self._width * np.abs(ranked[:, 0])
        # The reference keeps more, or a call just inside a later run's limit would match another token's.
        close = np.flatnonzero(ranked[:, k - 1] - ranked[:, k] <= slack * (1 if self._reference else 2))
        if not self._reference:
            self._calls.setdefault(name, []).append(np.hstack([scores[close], chosen[close]]))
            return False
        known = np.concatenate(self._calls.get(name, [np.empty((0, scores.shape[1] + k))]))
        changed = False
        for row in close if len(known) else ():
            distances = np.abs(known[:, :-k] - scores[row]).max(axis=1)
            theirs = known[distances.argmin(), -k:].astype(chosen.dtype)
            if distances.min() <= slack[row] and set(theirs) != set(chosen[row]):
                chosen[row], changed = theirs, True
        return changed


def share_tables(parts: Iterable[torch.nn.Module], follow: str, journal: Journal) -> None:
    """A table of each token's experts is drawn at random, so both sides take the reference's."""
    for name, buffer in shards.saved_buffers(parts).items():
        if ".router." in name and not buffer.is_floating_point():
            if not follow:
                np.save(journal.path(f"{name}.npy"), shards.local(buffer).cpu().numpy())
            for file in sorted(Path(follow).glob(f"rank*.{name}.npy"))[:1] if follow else ():
                shards.local(buffer).copy_(torch.from_numpy(np.load(file)))
