"""The cpu backend: lets an unmodified torchtitan train over gloo, by adapting torch from outside."""

import functools

from .evidence import stand_ins

__all__ = ["install", "stand_ins"]


@functools.cache
def install() -> None:
    """Call before torchtitan is imported. Starts no thread and computes nothing, so a fork may follow."""
    from . import adam, attention, collectives, device, experts, memory, precision, random, ring

    for part in (device, memory, precision, adam, collectives, random, experts, attention, ring):
        part.install()
