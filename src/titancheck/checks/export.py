"""The Hugging Face export loads in transformers, gives the trainer's logits, and imports back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from titancheck.checks.noise import FLOAT32
from titancheck.checks.replicas import whole_checksums
from titancheck.checks.trial import Check, Trial, Variant, needs_steps, some, trained
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records

PROBES = ("state", "final_weights")
_EXPORTING = {
    "checkpoint.enable": True,
    "checkpoint.load_only": False,
    "checkpoint.last_save_model_only": True,
    "checkpoint.last_save_in_hf": True,
    "checkpoint.export_dtype": "float32",
}


def obstacle(trial: Trial) -> str:
    known = trial.runs[0].facts["exportable"]
    return needs_steps(trial) or (
        "" if known else "export knows the transformers form of llama3 and dense qwen3 only"
    )


def judge(trial: Trial) -> Verdict:
    if "transformers" not in trial.plan.target.packages:
        return Verdict(
            "export", "failed", f"{trial.plan.target.python} has no transformers. Install it there."
        )
    run = trained(trial)[-1]
    saver = trial.runs[run]
    if not all(saver.config[key] == value for key, value in _EXPORTING.items() if "dtype" not in key):
        short = {"training.steps": min(saver.config["training.steps"], 2)}
        saver = trial.launch(
            Variant("export", run, probes=dict.fromkeys(PROBES, True), set=_EXPORTING | short)
        )
    step, config = saver.config["training.steps"], saver.config
    folder = Path(config["job.dump_folder"], config["checkpoint.folder"], f"step-{step}")
    verdict = judge_folder(trial.ask("export", question(saver, folder)))
    if verdict.status == "failed" or config["checkpoint.export_dtype"] != "float32":
        return verdict
    importing = {
        **{
            "checkpoint.enable": True,
            "checkpoint.load_only": True,
            "checkpoint.initial_load_path": str(folder),
        },
        **{"checkpoint.initial_load_in_hf": True, "training.steps": 1},
    }
    loader = trial.launch(Variant("import", run, None, {"state": True}, ["checkpoint"], importing))
    found, wanted = whole_checksums(loader, 0, "weights"), whole_checksums(saver, step, "weights")
    if names := [name for name in wanted if found.get(name) != wanted[name]]:
        return replace(
            verdict,
            status="failed",
            detail=f"the trainer loads {len(names)} tensors of its export wrongly: {some(names)}",
        )
    return verdict


def question(saver: Records, folder: Path) -> dict[str, Any]:
    return {
        "records": str(saver.folder),
        "export": str(folder),
        "length": min(saver.config["training.seq_len"], 128),
    }


def judge_folder(answer: Mapping[str, Any]) -> Verdict:
    """From the answer of the worker's export task."""
    if "problem" in answer:
        return Verdict("export", "failed", answer["problem"])
    tolerance = min(FLOAT32.margin * max(answer["noise"], FLOAT32.epsilon), FLOAT32.ceiling)
    figures = f"{answer['error']:.1e} (tolerance {tolerance:.0e})"
    names = answer["not_restored"]
    lost = f"{len(names)} of {answer['tensors']} tensors do not import back unchanged: {some(names)}"
    if not answer["error"] <= tolerance:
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
        f"logits in transformers {answer['transformers']} agree to {figures}; "
        f"{answer['tensors']} tensors import back exactly"
    )
    return Verdict("export", "passed", detail)


CHECK = Check("export", judge, PROBES, obstacle)
