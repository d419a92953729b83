"""Loss and gradient norm against curves recorded earlier: this sees what changes every layout alike."""

import re
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from titancheck.checks import baseline_file, cost, noise
from titancheck.checks.comparison.compare import SCALARS, differs, largest_error
from titancheck.checks.trial import Check, Trial, Variant, needs_steps, plotted, trained
from titancheck.checks.verdict import Verdict
from titancheck.worker.protocol import End, Step


def obstacle(trial: Trial) -> str:
    if trial.mode != "record" and not any(_path(trial).parent.glob("*.json")):
        return (
            f"{trial.settings.baselines} holds no baseline of this case. "
            "Run 'titancheck baseline record' on a trainer that you trust"
        )
    return needs_steps(trial)


def judge(trial: Trial) -> Verdict:
    if any(trial.runs[run].run.seed is None for run in trained(trial)):
        return Verdict("baseline", "failed", "a baseline needs a fixed seed. Set debug.seed.")
    now, path = _measure(trial), _path(trial)
    if trial.mode == "record":
        baseline_file.save(
            path, {**now, "tolerance": _tolerance(trial), "counts": cost.counts_of(cost.counted(trial))}
        )
        return Verdict("baseline", "passed", f"recorded {len(now['steps'])} steps in {path}")
    then = baseline_file.load(path if path.exists() else max(path.parent.glob("*.json")))
    if then["counts"]:
        now["counts"] = cost.counts_of(cost.counted(trial))
    # Recording never gives more, so a larger one was edited in, or is from a coarser precision.
    ceiling = noise.precision_of(trial.runs[trained(trial)[0]]).ceiling
    return compare(now, then | {"tolerance": min(then["tolerance"], ceiling)})


def compare(now: Mapping[str, Any], then: Mapping[str, Any]) -> Verdict:
    curves = {
        label: plotted({row["step"]: row["loss"] for row in run["steps"] if row["loss"] is not None})
        for label, run in (("case", now), ("baseline", then))
    }
    notes: tuple[str, ...] = (
        f"a step takes {now['step_seconds'] / then['step_seconds']:.2f} × the baseline's time, "
        "and peak memory is "
        f"{now['peak_megabytes'] / max(then['peak_megabytes'], 1):.2f} × its own; neither is judged",
    )
    step, problem = _first_difference(now, then)
    if then.get("counts"):
        problem = "\n".join(filter(None, [problem, *cost.rises(now["counts"], then["counts"])]))
    else:
        notes += ("this baseline holds no counts of a step's cost. To have those judged, record it again",)
    if changed := [
        f"{key} {then['environment'].get(key)}, now {value}"
        for key, value in now["environment"].items()
        if then["environment"].get(key) != value
    ]:
        problem = (
            f"the baseline is from another environment: {'; '.join(changed)}\n"
            f"{problem or 'the curves agree all the same'}\nto accept this environment, "
            "run 'titancheck baseline record'"
        )
    if problem:
        return Verdict("baseline", "failed", problem, step, notes, {"curves": curves})
    same = "bit for bit" if now["steps"] == then["steps"] else f"to {then['tolerance']:.0e}"
    detail = f"{len(now['steps'])} steps match the baseline {same}"
    return Verdict("baseline", "passed", detail, notes=notes, data={"curves": curves})


def _first_difference(now: Mapping[str, Any], then: Mapping[str, Any]) -> tuple[int | None, str]:
    def shape(run: Mapping[str, Any]) -> list[Any]:
        return [(row["run"], row["step"], row["loss"] is None) for row in run["steps"]]

    if shape(now) != shape(then):
        return (
            None,
            f"the case takes or logs other steps than its baseline ({len(now['steps'])} and "
            f"{len(then['steps'])}). Record it again.",
        )
    for found, wanted in zip(now["steps"], then["steps"], strict=True):
        for key, words in SCALARS.items():
            if wanted[key] is not None and differs(found[key], wanted[key], then["tolerance"]):
                return (
                    found["step"],
                    f"the {words} is {found[key]!r}, "
                    f"and {wanted[key]!r} in the baseline (tolerance {then['tolerance']:.0e})",
                )
    return None, ""


def _environment(trial: Trial) -> dict[str, str]:
    target, stack = trial.plan.target, trial.plan.stack
    assert stack
    names = (*stack.package_names, "torch_npu") if target.backend == "npu" else stack.package_names
    # "+cpu" and "+copy" say how a package was built or found, not which release it is.
    versions = {name: target.packages[name].version.partition("+")[0] for name in names}
    return {"backend": target.backend, "device": target.device_name, "stack": stack.name, **versions}


def _path(trial: Trial) -> Path:
    key = re.sub(r"[^\w.-]+", "-", "_".join(dict.fromkeys(_environment(trial).values())).lower())
    return trial.settings.baselines.absolute() / trial.plan.name / f"{key}.json"


def _measure(trial: Trial) -> dict[str, Any]:
    rows = [
        {"run": run + 1, "step": step, "loss": trial.runs[run].curve("loss").get(step), "grad_norm": norm}
        for run in trained(trial)
        for step, norm in trial.runs[run].curve("grad_norm").items()
    ]
    ranks = [rank for run in trained(trial) for rank in trial.runs[run].ranks]
    return {
        "environment": _environment(trial),
        "step_seconds": float(
            f"{statistics.median(event.seconds for rank in ranks for event in rank.all(Step)):.3g}"
        ),
        "peak_megabytes": max(rank.the(End).peak_bytes for rank in ranks) >> 20,
        "steps": rows,
    }


def _tolerance(trial: Trial) -> float:
    """From the same runs again, with their starting weights moved by rounding alone."""
    precision = noise.precision_of(trial.runs[trained(trial)[0]])
    seen = [precision.epsilon]
    for run, own in enumerate(trial.runs):
        twin = trial.launch(
            Variant(f"baseline twin {run + 1}", run, nudge=precision.epsilon, dump="baseline")
        )
        seen += [largest_error(twin.curve(key), own.curve(key)) for key in SCALARS]
    return float(f"{precision.tolerance(max(seen)):.2g}")


CHECK = Check("baseline", judge, (), obstacle)
