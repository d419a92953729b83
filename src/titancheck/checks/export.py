"""The Hugging Face export loads in transformers, gives the trainer's logits, and imports back."""

from dataclasses import replace
from pathlib import Path

from titancheck.checks.noise import FLOAT32
from titancheck.checks.replicas import whole_checksums
from titancheck.checks.trial import Check, Trial, Variant, changes, needs_steps, some, trained
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.worker.protocol import CompareExport, ExportFindings, Intents

PROBES = ("state", "final_weights")


def _run(trial: Trial) -> int:
    """The last that exports, else the last."""
    return max(trained(trial), key=lambda run: (trial.runs[run].run.exports, run))


def obstacle(trial: Trial) -> str:
    if not trained(trial) or trial.runs[_run(trial)].built.exportable:
        return needs_steps(trial)
    return "export knows the transformers form of llama3 and dense qwen3 only"


def judge(trial: Trial) -> Verdict:
    if "transformers" not in trial.plan.target.packages:
        return Verdict(
            "export", "failed", f"{trial.plan.target.python} has no transformers. Install it there."
        )
    run = _run(trial)
    saver = own = trial.runs[run]
    if not own.run.exports:
        exporting = Intents(export=True, steps=min(own.run.steps, 2))
        saver = trial.launch(Variant("export", run, probes=PROBES, intents=exporting))
    step = saver.run.steps
    folder = Path(saver.run.checkpoint_folder, f"step-{step}")
    verdict = judge_folder(trial.compare_export(question(saver, folder)))
    verdict = replace(verdict, notes=tuple(changes("export", saver, own)))
    if verdict.status == "failed" or not saver.run.exports_float32:
        return verdict
    loader = trial.launch(
        Variant("import", run, probes=["state"], intents=Intents(import_from=str(folder), steps=1))
    )
    found, wanted = whole_checksums(loader, 0, "weights"), whole_checksums(saver, step, "weights")
    if names := [name for name in wanted if found.get(name) != wanted[name]]:
        return replace(
            verdict,
            status="failed",
            detail=f"the trainer loads {len(names)} tensors of its export wrongly: {some(names)}",
        )
    return verdict


def question(saver: Records, folder: Path) -> CompareExport:
    return CompareExport(str(saver.folder), str(folder), min(saver.run.seq_len, 128))


def judge_folder(answer: ExportFindings) -> Verdict:
    if answer.problem:
        return Verdict("export", "failed", answer.problem)
    tolerance = min(FLOAT32.margin * max(answer.noise, FLOAT32.epsilon), FLOAT32.ceiling)
    figures = f"{answer.error:.1e} (tolerance {tolerance:.0e})"
    names = answer.not_restored
    lost = f"{len(names)} of {answer.tensors} tensors do not import back unchanged: {some(names)}"
    if not answer.error <= tolerance:
        hint = (
            lost
            if names
            else "the import undoes it: look for a mapping that is wrong in both directions, such as q and k"
        )
        return Verdict(
            "export",
            "failed",
            f"in transformers the export's logits differ from the trainer's by {figures}\n{hint}",
        )
    if names:
        return Verdict("export", "failed", lost)
    detail = (
        f"logits in transformers {answer.transformers} agree to {figures}; "
        f"{answer.tensors} tensors import back exactly"
    )
    return Verdict("export", "passed", detail)


CHECK = Check("export", judge, PROBES, obstacle, lambda trial: any(one.run.exports for one in trial.runs))
