"""Where ranks post how each phase of a test ended: torchrun's store, which no stuck collective blocks."""

import itertools
import json
import os
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from titancheck.pytest_plugin.distributed_outcomes import SILENT, Outcome


class Board:
    """One connection. Calls on it wait for each other, so each thread has its own."""

    def __init__(self, rank: int, size: int, timeout: float, *, may_host: bool = False) -> None:
        import torch.distributed as dist

        hosts = may_host and rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        self._connection = dist.TCPStore(
            os.environ["MASTER_ADDR"],
            int(os.environ["MASTER_PORT"]),
            is_master=hosts,
            timeout=timedelta(seconds=timeout),
            wait_for_workers=False,
            multi_tenant=True,
        )
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"titancheck/{attempt}", self._connection)
        self._rank, self._size = rank, size
        self._groups = itertools.count()

    def store_for_collectives(self) -> Any:
        import torch.distributed as dist

        return dist.PrefixStore(f"collectives/{next(self._groups)}", self._store)

    def post(self, turn: int, outcome: Outcome) -> None:
        """A rank's first word on a turn stands, so that every rank reads the same."""
        entry = {**asdict(outcome), "order": self._store.add(f"{turn}/order", 1)}
        self._store.compare_set(f"{turn}/{self._rank}", "", json.dumps(entry, default=str))
        if outcome.status != "passed":
            self.flag(f"{turn}/trouble")

    def complete(self, turn: int) -> bool:
        return self._store.check([f"{turn}/{rank}" for rank in range(self._size)])

    def troubled(self, turn: int) -> bool:
        return self.flagged(f"{turn}/trouble")

    def read(self, turn: int) -> dict[int, Outcome]:
        """Every rank's outcome. One that has posted none counts as silent from now on."""
        silent = Outcome(SILENT, "gave no answer: its process has died or is frozen")
        entries = (
            self._store.compare_set(f"{turn}/{rank}", "", json.dumps(asdict(silent)))
            for rank in range(self._size)
        )
        return {rank: Outcome(**json.loads(entry)) for rank, entry in enumerate(entries)}

    def flag(self, name: str) -> None:
        self._store.set(name, "1")

    def flagged(self, name: str) -> bool:
        return self._store.check([name])
