"""The case's gradients and updates against those of a plain reference, from the same weights and batches."""

import json
from dataclasses import replace
from typing import Any

from titancheck.checks import noise
from titancheck.checks.parity.compare import compare, measure_noise
from titancheck.checks.parity.conclude import conclude
from titancheck.checks.trial import (
    Check,
    Trial,
    Variant,
    needs_steps,
    plotted,
    reference_layout,
    some,
    trained,
    worst,
)
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records

STEPS = 3
FULL_TENSORS_UP_TO = 2_000_000  # parameters; a larger model is sketched
# Under Adam's usual 1e-8, rounding in a gradient near zero flips that element's whole update.
LEAST_ADAM_EPS = 1e-4
_BESIDE_THE_POINT = ("checkpoint", "validation", "profiling")
_LEFT_OUT_OF_REFERENCE = ("parallelism", "activation_checkpoint", "compile", "quantize")
_PLAIN: dict[str, Any] = {
    "model.converters": [],
    "activation_checkpoint.mode": "none",
    "training.enable_cpu_offload": False,
    "optimizer.swap_optimizer": False,
    "optimizer.virtual_optimizer": False,
    "optimizer.virtual_allocator": False,
}


def judge(trial: Trial) -> Verdict:
    distinct: dict[str, int] = {}
    for run in trained(trial):
        config = trial.runs[run].config
        same = {
            key: value
            for key, value in config.items()
            if not key.startswith((*_BESIDE_THE_POINT, "training.steps"))
        }
        distinct.setdefault(json.dumps(same, sort_keys=True), run)
    return worst(
        [_judge_run(trial, run, f" {run + 1}" if len(distinct) > 1 else "") for run in distinct.values()]
    )


def obstacle(trial: Trial) -> str:
    tokens = trial.runs[0].facts["vocab_size"]
    return needs_steps(trial) or (
        "" if tokens else "parity makes up token batches, and this model has no vocabulary"
    )


def _judge_run(trial: Trial, run: int, suffix: str) -> Verdict:
    own, case = trial.runs[run], trial.plan.case
    # An emulated operator can be told to take float32; a real one that refuses it cannot.
    half_only = own.facts["half_only"]
    widen = case.precision == "float32" and (not half_only or trial.plan.target.backend == "cpu")
    env = {"TITANCHECK_NPU_ANY_FLOAT": "1"} if widen and half_only else {}
    ranks, layout = reference_layout(trial, run)
    precision = noise.precision_of(own, widened=widen)
    changes: dict[str, Any] = noise.wide_types(own) if widen else {}
    if own.config.get("optimizer.eps", 1) < LEAST_ADAM_EPS:
        changes["optimizer.eps"] = LEAST_ADAM_EPS
    needs = own.facts.get("parity_needs", {})
    changes |= {key: value for key, value in needs.items() if own.config[key] != value}
    batch = own.config["training.local_batch_size"] * own.data_ranks * own.facts["accumulation"]
    sizes = {name: size for rank in own.ranks for name, size in rank.one("built")["sizes"].items()}
    parameters = sum(sizes.values())
    probe: dict[str, Any] = {
        "soft_relu": any(".indexer." in name for name in sizes),
        # The update is the sign of a count, which one token that rounding sends elsewhere can flip.
        "bias_updates": precision is noise.FLOAT32,
        **{"seed": own.config.get("debug.seed") or 0, "global_batch": batch, "nudge": 0.0},
        **{"sketch": parameters > FULL_TENSORS_UP_TO, "tie_width": precision.tie_width, "parameter_map": {}},
    }
    common = {**changes, "training.steps": STEPS, "metrics.log_freq": 1, "training.global_batch_size": batch}
    # A layout of the user's keeps the local batch, which is known to fit, and accumulates if it must.
    whole_batch = {} if case.reference_ngpu > 1 else {"training.local_batch_size": batch // ranks}
    plain = Variant(
        "", run, ranks, {}, _BESIDE_THE_POINT + _LEFT_OUT_OF_REFERENCE, common | _PLAIN | whole_batch, layout
    )

    def like_reference(label: str, **asked: Any) -> Records:
        return trial.launch(
            replace(plain, label=label + suffix, probes={"parity": probe | asked}, cached=True)
        )

    reference = like_reference("reference")
    precision = noise.against(reference, own, precision)
    twin = like_reference("reference twin", nudge=precision.epsilon, follow=reference.folder)
    asked = probe | {"follow": reference.folder, "parameter_map": dict(case.parameter_map)}
    ours = trial.launch(
        Variant("parity" + suffix, run, None, {"parity": asked}, _BESIDE_THE_POINT, common, env=env)
    )

    tolerances = measure_noise(twin, reference, precision)
    found = compare(ours, reference, tolerances)
    notes = [f"parity ran with {key} = {value}, not {own.config[key]}" for key, value in changes.items()]
    if precision is not noise.FLOAT32:
        why = ", ".join(own.facts["narrow"]) or "the case"
        held_to = f"{100 * found.typical_tolerance:.2g}%"
        notes.append(f"{why} computes in 16 bits or fewer, so gradients are held to {held_to} only")
    if unjudged := some(tolerances.unjudged):
        notes.append(f"only gradients were judged where the update is mostly noise: {unjudged}")
    if ranks > 1:
        notes.append(
            f"the reference ran as {reference.layout}, so a fault that this layout shares goes unseen"
        )
    if probe["soft_relu"]:
        notes.append("ReLU's derivative was rounded off at zero, in the case and in the reference")
    if probe["sketch"]:
        notes.append(f"the model has {parameters:,} parameters, so sketches were compared, not full tensors")
    if not found.gradients:
        notes.append(
            "the optimizer consumes gradients during the backward pass, so only updates were compared"
        )
    data = {
        "curves": {"case": plotted(ours.curve("loss")), "reference": plotted(reference.curve("loss"))},
        "errors": found.errors,
    }

    def scaled_reference(factors: list[float]) -> Records:
        return like_reference("reference with defect", factors=factors, follow=reference.folder)

    verdict = conclude(found, ours, reference, trial.defects(run), scaled_reference, trial.mode == "suite")
    return replace(verdict, notes=(*notes, *verdict.notes), data=data)


CHECK = Check("parity", judge, (), obstacle)
