"""Puts on a trainer the probes that a launch asks for."""

from collections.abc import Callable
from dataclasses import replace

from ..journal import Journal
from ..protocol import Resolved, Train
from ..sft import feeding
from ..titan import facts
from ..titan.find import NotFound
from ..titan.trainer import View
from . import (
    batches,
    causes,
    chance,
    cost,
    initial,
    inputs,
    lines,
    parity,
    progress,
    shards,
    state,
    updates,
    validation,
    widening,
)


def attach(view: View, request: Train, resolved: Resolved, journal: Journal) -> None:
    built, length, names = facts.built(view, resolved), resolved.config.seq_len, request.probes
    if request.source.intents.samples:  # not among the probes below: no run may go on without it
        feeding.attach(view, request.source.intents, built, resolved.config)
    progress.attach(view, length, journal)  # early, so that its step time leaves the others out
    chance.settle_loader_state(journal)
    causes.attach(view, journal)
    if view.device.type != "cpu":
        widening.use_every_bit()
    if built.layout["pp"] > 1:
        chance.settle_shape_inference(request.keep_buffers)
    probes: dict[str, Callable[[], None]] = {}
    if stop := request.stop_after:
        probes["stop_after"] = lambda: progress.stop_after(view, stop)
    if request.held:
        probes["held"] = lambda: inputs.hold(view, request.held)
    if "batches" in names:
        probes["batches"] = lambda: batches.attach(view, resolved.config, journal)
    if "state" in names or "optimizer" in names:
        probes["optimizer" if "optimizer" in names else "state"] = lambda: state.attach(
            view, journal, with_optimizer="optimizer" in names
        )
    if "final_weights" in names and resolved.config.exports:
        probes["final_weights"] = lambda: state.keep_final_weights(view, journal)
    if {"final_weights", "updates"} & set(names) and resolved.config.export_type:
        state.describe_last_save(view, resolved.config, journal)
    if "initial" in names:
        probes["initial"] = lambda: initial.attach(view, facts.fusions(resolved), journal)
    if "updates" in names:
        probes["updates"] = lambda: updates.attach(view, resolved.config, journal)
    if "validation" in names and resolved.settings.get("validation.enable"):
        probes["validation"] = lambda: validation.attach(view, journal)
    if "cost" in names:
        probes["cost"] = lambda: cost.attach(view, journal)
    if request.lines:
        lines.name_modules(shards.named_modules(view.model_parts))
    if request.nudge:
        probes["nudge"] = lambda: inputs.nudge_first_weights(view, request.nudge)
    if asked := request.parity:
        probes["parity"] = lambda: parity.attach(view, asked, built, resolved, journal)
    lacking = {}
    for name, put_on in probes.items():
        try:
            put_on()
        except NotFound as error:  # only the checks that need this probe are blocked
            lacking[name] = str(error)
    journal.write(replace(built, lacking=lacking))
