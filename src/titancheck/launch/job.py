"""What a launcher is given, and what it must offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from titancheck.plan.target import Stack, Target


@dataclass(frozen=True)
class Job:
    """One launch: every rank runs `target.python WORKER_ENTRY spec`."""

    target: Target
    stack: Stack
    spec: Path
    folder: Path  # shared by all nodes; ranks write their records and rank<N>.log here
    ranks: int  # over all nodes
    nnodes: int
    env: Mapping[str, str]  # the case's variables, on top of ours
    placement: Mapping[str, str]  # the pool's variables: visible devices, HCCL's ports
    port: int
    cwd: Path

    @property
    def log(self) -> Path:
        """Where the launcher's own output goes."""
        return self.folder / "launcher.log"


class Running(Protocol):
    def poll(self) -> int | None:
        """None while it runs; then 0 only if every rank exited 0."""

    def started(self) -> bool:
        """False while it waits in a queue, which counts towards no timeout."""

    def stop(self) -> None:
        """End every process of the job, with TERM and then KILL. Safe to call after the end."""


class Agent(Protocol):
    """What looks after some of a job's ranks."""

    def poll(self) -> int | None: ...

    def ask_to_stop(self) -> None: ...

    def stop(self) -> None: ...


class Agents:
    """The agents of one job. It has failed as soon as one has."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self._agents = agents

    def poll(self) -> int | None:
        codes = [agent.poll() for agent in self._agents]
        return next((code for code in codes if code), None if None in codes else 0)

    def started(self) -> bool:
        return True

    def stop(self) -> None:
        for agent in self._agents:  # at once, or the later ranks would report the end of the earlier ones
            agent.ask_to_stop()
        for agent in self._agents:
            agent.stop()


class Launcher(Protocol):
    def start(self, job: Job) -> Running: ...

    def close(self) -> None: ...
