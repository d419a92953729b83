"""Who runs next, and on which devices. Pure: the pool supplies the queue and acts on the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

# A ticket may be overtaken this many times for each device that it could use; then the queue holds for it.
# Holding leaves devices idle, so a small number costs throughput (benchmarks/pool.py).
PATIENCE = 8


@dataclass(frozen=True)
class Ticket:
    name: str
    count: int  # how many devices it needs; at most len(allowed)
    allowed: tuple[int, ...]
    priority: float = 0.0
    megabytes: int = 0  # the host memory that it needs; at most `budget`
    budget: int = 0  # what all running tickets may need together
    overtaken: int = 0
    devices: tuple[int, ...] = ()  # empty while it waits
    owner: str = ""

    @property
    def overdue(self) -> bool:
        return self.overtaken >= PATIENCE * len(self.allowed)


def schedule(queue: Sequence[Ticket]) -> list[Ticket]:
    """The same tickets, which are in order of arrival, with devices for each that may start now.

    Higher priority goes first, and what fits fills the gaps. An overdue ticket goes before all of them, and
    nothing else starts on its devices until it has.
    """
    taken = {device for ticket in queue for device in ticket.devices}
    memory = sum(ticket.megabytes for ticket in queue if ticket.devices)
    waiting = [place for place, ticket in enumerate(queue) if not ticket.devices]
    waiting.sort(key=lambda place: (0, 0.0) if queue[place].overdue else (1, -queue[place].priority))
    started: dict[int, tuple[int, ...]] = {}
    for place in waiting:
        ticket = queue[place]
        free = sorted(set(ticket.allowed) - taken)
        if len(free) >= ticket.count and memory + ticket.megabytes <= ticket.budget:
            started[place] = _side_by_side(free, ticket.count)
            taken.update(started[place])
            memory += ticket.megabytes
        elif ticket.overdue:
            taken.update(ticket.allowed)
            memory += ticket.megabytes

    result = list(queue)
    for place in waiting:
        if place in started:
            result[place] = replace(queue[place], devices=started[place])
        elif passed := sum(other > place and _compete(queue[place], queue[other]) for other in started):
            result[place] = replace(queue[place], overtaken=queue[place].overtaken + passed)
    return result


def _compete(one: Ticket, other: Ticket) -> bool:
    return bool(one.megabytes and other.megabytes) or not set(one.allowed).isdisjoint(other.allowed)


def _side_by_side(free: Sequence[int], count: int) -> tuple[int, ...]:
    """Neighbours share the fastest links: an aligned block if one is free, else the lowest ids."""
    for start in range(len(free) - count + 1):
        if free[start] % count == 0 and free[start + count - 1] == free[start] + count - 1:
            return tuple(free[start : start + count])
    return tuple(free[:count])
