"""What the ranks of one launch wrote."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from titancheck.worker import protocol
from titancheck.worker.protocol import Built, Record, Resolved, RunConfig, Step, Value

R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=protocol.Stepwise)


@dataclass(frozen=True)
class RankRecords:
    rank: int
    events: tuple[Record, ...]

    def all(self, kind: type[R]) -> list[R]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)

    def the(self, kind: type[R]) -> R:
        """The last one, of a rank that is known to have got that far."""
        return self.all(kind)[-1]

    def by_step(self, kind: type[S]) -> dict[int, S]:
        return {event.step: event for event in self.all(kind)}


@dataclass(frozen=True)
class Records:
    label: str
    folder: Path
    ranks: tuple[RankRecords, ...]
    exit_code: int = 0
    stopped: str = ""  # why titancheck ended the launch: a timeout or a hang

    @property
    def resolved(self) -> Resolved | None:
        return next(filter(None, (rank.last(Resolved) for rank in self.ranks)), None)

    @property
    def run(self) -> RunConfig:
        """The config, in the terms that are the same for every trainer."""
        return self.ranks[0].the(Resolved).config

    @property
    def config(self) -> Mapping[str, Value]:
        """The config by dotted key; empty if the launch ended before it had one."""
        return self.resolved.settings if self.resolved else {}

    @property
    def built(self) -> Built:
        return self.ranks[0].the(Built)

    @property
    def narrow(self) -> tuple[str, ...]:
        """The parts that compute in 16 bits or fewer. A pipeline's stages may hold different ones."""
        return tuple(dict.fromkeys(part for rank in self.ranks for part in rank.the(Built).narrow))

    @property
    def sizes(self) -> dict[str, int]:
        """Of each parameter, over all ranks."""
        return {name: size for rank in self.ranks for name, size in rank.the(Built).sizes.items()}

    @property
    def parameters(self) -> int:
        repeated = {name for group in self.built.tied for name in group[1:]}
        return sum(size for name, size in self.sizes.items() if name not in repeated)

    @property
    def data_ranks(self) -> int:
        return self.built.layout["dp_replicate"] * self.built.layout["dp_shard"]

    @property
    def layout(self) -> str:
        return (
            " ".join(f"{name}={size}" for name, size in self.built.layout.items() if size > 1) or "one rank"
        )

    def curve(self, quantity: Literal["loss", "grad_norm"]) -> dict[int, float]:
        """The trainer's numbers by step, from the last rank that knows them."""
        values = ((event.step, getattr(event, quantity)) for rank in self.ranks for event in rank.all(Step))
        return {step: value for step, value in values if value is not None}


def read_records(label: str, folder: Path, ranks: int, exit_code: int = 0, stopped: str = "") -> Records:
    return Records(
        label, folder, tuple(_read_rank(folder, rank) for rank in range(ranks)), exit_code, stopped
    )


def _read_rank(folder: Path, rank: int) -> RankRecords:
    events = []
    # A rank may never have started, or died in the middle of a line.
    with contextlib.suppress(OSError, ValueError), (folder / f"rank{rank}.jsonl").open("rb") as lines:
        for line in lines:
            events.append(protocol.load_record(line))
    return RankRecords(rank, tuple(events))
