"""The case's gradients and updates against those of a plain reference, from the same weights and batches."""

from dataclasses import replace

from titancheck.checks import noise
from titancheck.checks.parity.compare import compare, measure_noise
from titancheck.checks.parity.conclude import Acting, conclude
from titancheck.checks.trial import (
    Check,
    Trial,
    Variant,
    always,
    changes,
    needs_steps,
    plotted,
    reference_layout,
    some,
    trained,
    worst,
)
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.worker.protocol import Built, End, Fusion, Intents, ParityProbe

STEPS = 3
FULL_TENSORS_UP_TO = 2_000_000  # parameters; a larger model is sketched
# Under Adam's usual 1e-8, rounding in a gradient near zero flips that element's whole update.
LEAST_ADAM_EPS = 1e-4
_OWN_REFERENCE = Verdict(
    "parity",
    "not_run",
    "the case is its own reference: it has no layout, converter or recomputation to take out",
)


def judge(trial: Trial) -> Verdict:
    distinct: dict[str, int] = {}
    for run in trained(trial):
        distinct.setdefault(trial.runs[run].run.computation, run)
    return worst(
        [_judge_run(trial, run, f" {run + 1}" if len(distinct) > 1 else "") for run in distinct.values()]
    )


def obstacle(trial: Trial) -> str:
    for records in (trial.runs[run] for run in trained(trial)):
        if not records.built.vocab_size:
            return "parity makes up token batches, and this model has no vocabulary"
        if any(rank.the(End).draws_random for rank in records.ranks):
            return "this model draws random numbers in a step, which differ from layout to layout"
    return needs_steps(trial)


def _is_own_reference(own: Records, layout: str, accumulation: int) -> bool:
    return own.run.plain and (own.layout, own.built.accumulation) == (layout, accumulation)


def _judge_run(trial: Trial, run: int, suffix: str) -> Verdict:
    own, case = trial.runs[run], trial.plan.case
    # An emulated operator can be told to take float32; a real one that refuses it cannot.
    half_only = own.built.half_only
    widen = case.precision == "float32" and (not half_only or trial.plan.target.backend == "cpu")
    env = {"TITANCHECK_NPU_ANY_FLOAT": "1"} if widen and half_only else {}
    ranks, layout = reference_layout(trial, run)
    if not layout and _is_own_reference(own, f"dp_shard={ranks}" if ranks > 1 else "one rank", 1):
        return _OWN_REFERENCE
    precision = noise.precision_of(own, widened=widen)
    batch = int(own.run.local_batch * own.data_ranks * own.built.accumulation)
    sizes = {name: size for rank in own.ranks for name, size in rank.the(Built).sizes.items()}
    parameters = sum(sizes.values())
    probe = ParityProbe(
        seed=own.run.seed or 0,
        global_batch=batch,
        tie_width=precision.tie_width,
        sketch=parameters > FULL_TENSORS_UP_TO,
        soft_relu=any(".indexer." in name for name in sizes),
        # The update is the sign of a count, which one token that rounding sends elsewhere can flip.
        bias_updates=precision is noise.FLOAT32,
        unequal_labels=any(rank.the(End).ignores_labels for rank in own.ranks),
    )
    common = Intents(
        log_each_step=True,
        undisturbed=True,
        comparable=True,
        float32=widen,
        least_adam_eps=LEAST_ADAM_EPS,
        steps=STEPS,
        global_batch=batch,
    )
    # A layout of the user's keeps the local batch, which is known to fit, and accumulates if it must.
    local_batch = own.run.local_batch if case.reference_ngpu > 1 else batch // ranks
    plain = replace(common, plain=True, layout=layout, local_batch=local_batch)

    def like_reference(label: str, asked: ParityProbe) -> Records:
        return trial.launch(Variant(label + suffix, run, ranks, intents=plain, parity=asked, cached=True))

    reference = like_reference("reference", probe)
    if _is_own_reference(own, reference.layout, reference.built.accumulation):
        return _OWN_REFERENCE
    following = replace(probe, follow=str(reference.folder))
    precision = noise.against(reference, own, precision)
    twin = like_reference("reference twin", replace(following, nudge=precision.epsilon))
    mapped = replace(
        following,
        renamed={ending: rule for ending, rule in case.parameter_map.items() if isinstance(rule, str)},
        fused={
            ending: Fusion(**rule) for ending, rule in case.parameter_map.items() if not isinstance(rule, str)
        },
    )
    ours = trial.launch(Variant("parity" + suffix, run, intents=common, parity=mapped, env=env))

    tolerances = measure_noise(twin, reference, precision)
    found = compare(ours, reference, tolerances)
    notes = changes("parity", ours, own)
    if precision is not noise.FLOAT32:
        why = ", ".join(own.narrow) or "the case"
        held_to = f"{100 * found.typical_tolerance:.2g}%"
        notes.append(f"{why} computes in 16 bits or fewer, so gradients are held to {held_to} only")
    if unjudged := some(tolerances.unjudged):
        notes.append(f"only gradients were judged where the update is mostly noise: {unjudged}")
    if ranks > 1:
        notes.append(
            f"the reference ran as {reference.layout}, so a fault that this layout shares goes unseen"
        )
    if probe.soft_relu:
        notes.append("ReLU's derivative was rounded off at zero, in the case and in the reference")
    if not probe.unequal_labels:
        notes.append("this trainer knows no ignored labels, so every sample got the same number of labels")
    if probe.sketch:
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
        return like_reference("reference with defect", replace(following, factors=tuple(factors)))

    def both_without(pattern: str) -> tuple[Records, Records]:
        variant = Variant(
            f"parity without defect{suffix}",
            run,
            intents=common,
            parity=replace(mapped, without=pattern),
            env=env,
        )
        return trial.launch(variant), like_reference(
            "reference without defect", replace(following, without=pattern)
        )

    acting = Acting(scaled_reference, both_without)
    verdict = conclude(found, ours, reference, trial.defects(run), acting, trial.mode == "suite")
    return replace(verdict, notes=(*notes, *verdict.notes), data=data)


CHECK = Check("parity", judge, (), obstacle, always)
