"""Puts on a trainer the probes that the spec asks for."""

from typing import Any

from ..journal import Journal
from . import batches, inputs, parity, progress, state


def attach(trainer: Any, spec: dict[str, Any], journal: Journal) -> None:
    wanted = spec.get("probes", {})
    progress.attach(trainer, spec, journal)  # first, so that its step time leaves the others out
    if "batches" in wanted:
        batches.attach(trainer, journal)
    if "state" in wanted or "optimizer" in wanted:
        state.attach(trainer, journal, with_optimizer="optimizer" in wanted)
    if "final_weights" in wanted:
        state.keep_final_weights(trainer, journal)
    if "nudge" in wanted:
        inputs.nudge_first_weights(trainer, wanted["nudge"])
    if "parity" in wanted:
        parity.attach(trainer, wanted["parity"], journal)
