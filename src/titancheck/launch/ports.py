"""Ports that no other launch on this host is given, whoever started it."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from titancheck.errors import UsageError

# Below the kernel's own range, from which gloo and any client take ports at any moment. Each item begins
# a block: a marker port, which stays bound for as long as the block is in use, then the ports themselves.
RENDEZVOUS = range(20000, 24000, 2)
HCCL = range(24000, 29900, 33)  # HCCL takes up to 32 ports from its base


@contextmanager
def reserve_ports(blocks: range = RENDEZVOUS) -> Iterator[range]:
    # A random order, so that a retry after "address in use" gets other ports.
    first = random.SystemRandom().randrange(len(blocks))
    for turn in range(len(blocks)):
        marker = blocks[(first + turn) % len(blocks)]
        ports = range(marker + 1, marker + blocks.step)
        with socket.socket() as claim:
            if _bind(claim, "127.0.0.1", marker) and all(map(_is_free, ports)):
                yield ports
                return
    raise UsageError(f"no port is free from {blocks.start} to {blocks.stop}. Stop what holds them.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as torch's store does
        return _bind(probe, "", port)  # it never listens


def _bind(sock: socket.socket, host: str, port: int) -> bool:
    try:
        sock.bind((host, port))
    except OSError:
        return False
    return True
