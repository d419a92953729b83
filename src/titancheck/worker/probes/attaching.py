"""Puts on a trainer the probes that the spec asks for."""

from typing import Any

from ..adapters.view import View
from ..journal import Journal
from . import batches, inputs, parity, progress, state


def attach(view: View, spec: dict[str, Any], journal: Journal) -> None:
    wanted = spec.get("probes", {})
    progress.attach(view, spec, journal)  # first, so that its step time leaves the others out
    if "batches" in wanted:
        batches.attach(view, journal)
    if "state" in wanted or "optimizer" in wanted:
        state.attach(view, journal, with_optimizer="optimizer" in wanted)
    if "final_weights" in wanted:
        state.keep_final_weights(view, journal)
    if "nudge" in wanted:
        inputs.nudge_first_weights(view, wanted["nudge"])
    if "parity" in wanted:
        parity.attach(view, wanted["parity"], journal)
