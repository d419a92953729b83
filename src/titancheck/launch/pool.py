"""The device pool: launches run side by side, each on devices and ports of its own."""

import os
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from titancheck.errors import UsageError
from titancheck.launch import host, ports
from titancheck.launch.ledger import FOLDER_VARIABLE, QueueEntry, pool_folder
from titancheck.launch.locks import Cancelled, Waiter
from titancheck.launch.schedule import Ticket
from titancheck.plan.visibility import only_devices

RANK_MEGABYTES = 1536  # what a rank on cpu is taken to need, unless its lease says otherwise
_MEMORY_SHARE = 0.85  # the rest is for titancheck itself and the warm launcher's parents
_CANCEL_SECONDS = 0.1
_HCCL_PORTS = ("HCCL_IF_BASE_PORT", "HCCL_HOST_SOCKET_PORT_RANGE")  # a user who sets either chooses the ports


@dataclass(frozen=True)
class Lease:
    devices: tuple[int, ...]  # device ids in rising order, as Ascend demands; core slots on cpu
    env: Mapping[str, str]
    port: int


class Pool:
    """Shared by every thread and titancheck process of this user on this host."""

    def __init__(self, backend: str, devices: Sequence[int] = ()) -> None:
        """`devices` are the host's own ids, as in CUDA_VISIBLE_DEVICES. On cpu, none means every core."""
        self._backend = backend
        on_cpu = backend == "cpu"
        self._devices = tuple(sorted(devices or (host.usable_cores() if on_cpu else ())))
        self._budget = int(host.usable_megabytes() * _MEMORY_SHARE) if on_cpu else 0
        self._folder = pool_folder()

    @property
    def capacity(self) -> int:
        """How many devices, or cores, there are: the most launches that can run at once."""
        return len(self._devices)

    @property
    def default_jobs(self) -> int:
        """More cases than devices, so that none idles while a case is judged or runs a one-rank reference.

        Not many more: small launches would all slip ahead, and leave none to fill the large ones' gaps.
        """
        return self.capacity + 3

    @contextmanager
    def lease(
        self,
        ranks: int,
        priority: float = 0.0,
        cancel: threading.Event | None = None,
        megabytes: int | None = None,
        waiter: Waiter = Waiter(),
        variables: Collection[str] = (),
    ) -> Iterator[Lease]:
        """Wait for room. `megabytes` is the host memory of all ranks together, and counts on cpu only.

        `variables` are those that the case sets.
        """
        queued = QueueEntry(
            self._folder,
            self._backend,
            replace(self._ticket(ranks, priority, megabytes), owner=waiter.holder),
        )
        with ExitStack() as held:
            held.callback(queued.leave)
            try:
                devices = _wait(queued, cancel or threading.Event(), waiter)
            except OSError as error:
                raise UsageError(
                    f"cannot keep the device pool in {self._folder}: {error.strerror}. "
                    f"Set {FOLDER_VARIABLE} to a writable folder on a local disk."
                ) from None
            port = held.enter_context(ports.reserve_ports())[0]
            yield Lease(devices, self._placement(devices, variables, held), port)

    def _ticket(self, ranks: int, priority: float, megabytes: int | None) -> Ticket:
        if ranks < 1:
            raise ValueError(f"a lease needs at least one rank, not {ranks}")
        if ranks > self.capacity and self._backend != "cpu":
            raise UsageError(
                f"{ranks} ranks need as many {self._backend} devices, and there are {self.capacity}. "
                "Lower --ngpu, or name more with --devices."
            )
        # What exceeds the cores or the memory takes all there is, and so runs alone.
        memory = min(ranks * RANK_MEGABYTES if megabytes is None else megabytes, self._budget)
        count = min(ranks, self.capacity)
        return Ticket(uuid.uuid4().hex, count, self._devices, priority, memory, self._budget)

    def _placement(
        self, devices: Sequence[int], variables: Collection[str], held: ExitStack
    ) -> dict[str, str]:
        visible = only_devices(self._backend, devices)
        if self._backend != "npu" or any(name in os.environ or name in variables for name in _HCCL_PORTS):
            return visible
        # Not the two port ranges, which MC² on an A2 does not support.
        return {**visible, _HCCL_PORTS[0]: str(held.enter_context(ports.reserve_ports(ports.HCCL))[0])}


def _wait(queued: QueueEntry, cancel: threading.Event, waiter: Waiter) -> tuple[int, ...]:
    while not cancel.is_set():
        if devices := queued.ask():
            return devices
        waiter.tell(queued.holders)
        # A holder that was killed calls nobody, so look again now and then; a long queue shares that work.
        again = time.monotonic() + max(0.25, 0.05 * queued.queue_length)
        while not (queued.called(_CANCEL_SECONDS) or cancel.is_set() or time.monotonic() > again):
            pass
    raise Cancelled
