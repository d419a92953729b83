"""What the ranks of one launch wrote."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Event = Mapping[str, Any]


@dataclass(frozen=True)
class RankRecords:
    rank: int
    events: tuple[Event, ...]

    def all(self, kind: str) -> list[Event]:
        return [event for event in self.events if event["event"] == kind]

    def one(self, kind: str) -> Event:
        """The last event of that kind; empty if there is none."""
        return next(reversed(self.all(kind)), {})

    def by_step(self, kind: str) -> dict[int, Event]:
        return {event["step"]: event for event in self.all(kind)}


@dataclass(frozen=True)
class Records:
    label: str
    folder: Path
    ranks: tuple[RankRecords, ...]
    exit_code: int = 0
    stopped: str = ""  # why titancheck ended the launch: a timeout or a hang

    @property
    def facts(self) -> Event:
        """What the trainer was built with: "config" by dotted key, "layout", "accumulation" and more."""
        return self.ranks[0].one("built")

    @property
    def config(self) -> Mapping[str, Any]:
        return dict(self.facts.get("config", {}))

    @property
    def data_ranks(self) -> int:
        return int(self.facts["layout"]["dp_replicate"] * self.facts["layout"]["dp_shard"])

    @property
    def layout(self) -> str:
        degrees = self.facts.get("layout", {})
        return " ".join(f"{name}={degree}" for name, degree in degrees.items() if degree > 1) or "one rank"

    def curve(self, quantity: str) -> dict[int, float]:
        """The trainer's "loss" or "grad_norm" by step, from the last rank that knows it."""
        return {
            event["step"]: event[quantity]
            for rank in self.ranks
            for event in rank.all("step")
            if event[quantity] is not None
        }


def read_records(label: str, folder: Path, ranks: int, exit_code: int = 0, stopped: str = "") -> Records:
    return Records(
        label, folder, tuple(_read_rank(folder, rank) for rank in range(ranks)), exit_code, stopped
    )


def _read_rank(folder: Path, rank: int) -> RankRecords:
    events = []
    # A rank may never have started, or died in the middle of a line.
    with contextlib.suppress(OSError, ValueError), (folder / f"rank{rank}.jsonl").open("rb") as lines:
        for line in lines:
            events.append(json.loads(line))
    return RankRecords(rank, tuple(events))
