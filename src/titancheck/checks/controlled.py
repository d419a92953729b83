"""Launches whose every step gets known weights and a known batch. The checks that need them share them."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from titancheck.cases.arguments import parse_overrides
from titancheck.checks import noise
from titancheck.checks.comparison.compare import Comparison
from titancheck.checks.comparison.conclude import Sides, conclude
from titancheck.checks.trial import (
    Trial,
    Variant,
    needs_steps,
    note_on_settings,
    plotted,
    reference_layout,
    trained,
    worst,
)
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import End, Fusion, Intents, ParityProbe

STEPS = 3
FULL_TENSORS_UP_TO = 2_000_000  # parameters; a larger model is sketched
# Under Adam's usual 1e-8, rounding in a gradient near zero flips that element's whole update.
LEAST_ADAM_EPS = 1e-4
_SPLITS_THE_MODEL = re.compile(r"\.(tensor|context|pipeline)_parallel_degree$")
_PURPOSES = {"nudge": "twin", "factors": "with defect", "traced": "traced"}  # of a change to the probe


def obstacle(trial: Trial) -> str:
    for records in (trial.runs[run] for run in trained(trial)):
        if not records.built.vocab_size:
            return "the check makes up token batches, and this model has no vocabulary"
        if any(rank.the(End).draws_random for rank in records.ranks):
            return "this model draws random numbers in a step, which differ from layout to layout"
    return needs_steps(trial)


def each_computation(trial: Trial, judge: Callable[["Controlled"], Verdict]) -> Verdict:
    """Runs that differ only in their steps or checkpoints are judged once."""
    return worst([judge(Controlled(trial, run)) for run in _first_runs(trial).values()])


def _first_runs(trial: Trial) -> dict[str, int]:
    first: dict[str, int] = {}
    for run in trained(trial):
        first.setdefault(trial.runs[run].run.computation, run)
    return first


class Controlled:
    def __init__(self, trial: Trial, run: int) -> None:
        first = _first_runs(trial)
        run = first[trial.runs[run].run.computation]
        self.trial, self.run, self.own = trial, run, trial.runs[run]
        self.suffix = f" {run + 1}" if len(first) > 1 else ""
        own, case, on_cpu = self.own, trial.plan.case, trial.plan.target.backend == "cpu"
        # An emulated operator can be told to take float32; a real one that refuses it cannot.
        widen = case.precision == "float32" and (not own.built.half_only or on_cpu)
        wide = widen and on_cpu and not own.run.compiled and bool(noise.CASTS.intersection(own.narrow))
        self._env = {"TITANCHECK_NPU_ANY_FLOAT": "1"} if widen and own.built.half_only else {}
        self.ranks, self._layout = reference_layout(trial, run)
        self.precision = noise.precision_of(own, widen, wide)
        batch = int(own.run.local_batch * own.data_ranks * own.built.accumulation)
        self.probe = ParityProbe(
            seed=own.run.seed or 0,
            global_batch=batch,
            tie_width=self.precision.tie_width,
            sketch=own.parameters > FULL_TENSORS_UP_TO,
            soft_relu=any(".indexer." in name for name in own.sizes),
            # The update is the sign of a count, which one token that rounding sends elsewhere can flip.
            bias_updates=self.precision is noise.FLOAT32,
            unequal_labels=any(rank.the(End).ignores_labels for rank in own.ranks),
            wide=wide,
        )
        self._intents = Intents(
            log_each_step=True,
            undisturbed=True,
            comparable=True,
            float32=widen,
            least_adam_eps=LEAST_ADAM_EPS,
            steps=STEPS,
            global_batch=batch,
        )

    @property
    def is_own_reference(self) -> bool:
        """Whether the case has no layout, converter or recomputation to take out."""
        own = self.own
        if not own.run.plain:
            return False
        if not self._layout:
            plainest = f"dp_shard={self.ranks}" if self.ranks > 1 else "one rank"
            return own.layout == plainest and own.built.accumulation == 1
        reference = self.reference()
        return (own.layout, own.built.accumulation) == (reference.layout, reference.built.accumulation)

    def reference(self, **changed: Any) -> Records:
        """The plain layout, with these fields of the probe changed."""
        layout = parse_overrides(self._layout)
        splits = [value for one in layout if _SPLITS_THE_MODEL.search(one.key) for value in one.values]
        readers = max(1, self.ranks // math.prod(int(one) for one in splits if one.isdecimal() and int(one)))
        local_batch = self.probe.global_batch // readers
        if self.trial.plan.case.reference_ngpu > 1:
            # A layout of the user's takes at most the local batch that is known to fit, and accumulates.
            local_batch = math.gcd(local_batch, self.own.run.local_batch)
        intents = replace(self._intents, plain=True, layout=self._layout, local_batch=local_batch)
        probe = self.following(**changed) if changed else self.probe
        label = self.label("reference", changed)
        variant = Variant(label, self.run, ranks=self.ranks, probes=["initial", "updates"], intents=intents)
        return self.trial.launch(replace(variant, parity=probe, cached=True))

    def ours(self, **changed: Any) -> Records:
        """The case's own layout and converters."""
        if self.is_own_reference:
            return self.reference(**changed)
        return self.own_layout(self.label("parity", changed), self.mapped(self.following(**changed)))

    def own_layout(self, label: str, probe: ParityProbe, elsewhere: bool = False) -> Records:
        variant = Variant(
            label, self.run, probes=["updates"], intents=self._intents, parity=probe, env=self._env
        )
        return self.trial.launch(replace(variant, set=probe.settings, elsewhere=elsewhere))

    def mapped(self, probe: ParityProbe) -> ParityProbe:
        """With what the case's converters rename and fuse."""
        rules = self.trial.plan.case.parameter_map
        return replace(
            probe,
            renamed={ending: rule for ending, rule in rules.items() if isinstance(rule, str)},
            fused={ending: Fusion(**rule) for ending, rule in rules.items() if not isinstance(rule, str)},
        )

    def following(self, **changed: Any) -> ParityProbe:
        """A probe that settles close calls in routing as the reference did."""
        return replace(self.probe, follow=str(self.reference().folder), **changed)

    def label(self, side: str, changed: Mapping[str, Any]) -> str:
        purposes = dict.fromkeys(_PURPOSES.get(field, "masked") for field in changed)
        return " ".join([side, *purposes]) + self.suffix

    def verdict(self, found: Comparison, sides: Sides, notes: list[str]) -> Verdict:
        ours, own, probe = sides.ours(), self.own, self.probe
        notes = [*note_on_settings(sides.check, ours, own), *notes]
        widened = [part for part in own.narrow if probe.wide and part in noise.CASTS]
        if widened:
            notes.append(f"{', '.join(widened)} computed in float32, not in 16 bits")
        if self.precision is not noise.FLOAT32:
            why = ", ".join(part for part in own.narrow if part not in widened)
            why = why or ("this device's attention kernel" if own.built.half_only else "the case")
            held_to = f"{100 * found.tolerances.typical:.2g}%"
            notes.append(
                f"{why} computes in 16 bits or fewer, so gradients are held to {held_to} only, "
                f"and their scale to less than {noise.SMALLEST_SCALE_SEEN:.0%}"
            )
        if unjudged := some(found.tolerances.unjudged):
            notes.append(f"only gradients were judged where the update is mostly noise: {unjudged}")
        if probe.soft_relu:
            notes.append("ReLU's derivative was rounded off at zero, in the case and in the reference")
        if not probe.unequal_labels:
            notes.append(
                "this trainer knows no ignored labels, so every sample got the same number of labels"
            )
        if probe.sketch:
            notes.append(
                f"the model has {own.parameters:,} parameters, so sketches were compared, not full tensors"
            )
        curves = {"case": plotted(ours.curve("loss")), "reference": plotted(sides.other().curve("loss"))}
        verdict = conclude(found, sides, self.trial.defects(self.run), self.trial.mode == "suite")
        return replace(
            verdict,
            notes=(*notes, *verdict.notes),
            data={**verdict.data, "curves": curves, "errors": found.errors},
        )
