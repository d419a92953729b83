"""The Hugging Face export holds the trained weights as transformers loads them, and imports back."""

from pathlib import Path

from titancheck.checks.defects import drift_pattern, excused, with_signature
from titancheck.checks.effects import types
from titancheck.checks.findings import Findings
from titancheck.checks.noise import FLOAT32
from titancheck.checks.replicas import added_up, whole_checksums
from titancheck.checks.trial import (
    Check,
    Trial,
    Variant,
    needs_steps,
    note_on_settings,
    require_transformers,
    trained,
)
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import Records
from titancheck.wording import kinds_of, some
from titancheck.worker.protocol import CompareExport, ExportFindings, Intents, Saved

PROBES = ("final_weights",)


def _run(trial: Trial) -> int:
    """The last that exports, else the last."""
    return max(trained(trial), key=lambda run: (trial.runs[run].run.exports, run))


def obstacle(trial: Trial) -> str:
    if not trained(trial) or trial.runs[_run(trial)].built.exportable:
        return needs_steps(trial)
    return "the trainer has no state-dict adapter for this model"


def judge(trial: Trial) -> Verdict:
    run = _run(trial)
    verdict = _judge_run(trial, run, held="")
    listed = with_signature(trial.defects(run), "wrong_gradients")
    if verdict.status == "failed" and listed:  # copies that have drifted apart cannot all be in one export
        return excused(verdict, _judge_run(trial, run, drift_pattern(listed)), listed)
    return verdict


def _judge_run(trial: Trial, run: int, held: str) -> Verdict:
    saver = own = trial.runs[run]
    suffix = " without the defect" if held else ""
    if held or not own.run.exports:
        exporting = Intents() if own.run.exports else Intents(export=True, steps=min(own.run.steps, 2))
        saver = trial.launch(Variant(f"export{suffix}", run, probes=PROBES, intents=exporting, held=held))
    folder = Path(saver.run.checkpoint_folder, f"step-{saver.run.steps}")
    found = Findings(notes=note_on_settings("export", saver, own))
    readable = True
    if saver.built.architecture:
        require_transformers(trial)
        answer = trial.ask(question(saver, folder), ExportFindings)
        in_transformers(answer, found)
        readable = "safetensors file" not in answer.problem
    else:
        found.notes.append(f"only the way back was judged: {saver.built.unlike_transformers}")
    if readable:
        types.export(saver, found)
        loading = Intents(import_from=str(folder), steps=1)
        _imported(
            trial.launch(Variant(f"import{suffix}", run, probes=["state"], intents=loading)), saver, found
        )
    return found.verdict("export", trial.defects(run))


def question(saver: Records, folder: Path) -> CompareExport:
    assert saver.built.architecture
    weights, length = str(saver.folder / "weights"), min(saver.run.seq_len, 128)
    return CompareExport(saver.built.architecture, weights, str(folder), length)


def in_transformers(answer: ExportFindings, found: Findings) -> Findings:
    if answer.foreign:
        found.notes.append(f"only the way back was judged: transformers' model has no {answer.foreign}")
        return found
    tolerance, count = FLOAT32.tolerance(answer.noise), f"{len(answer.wrong)} of {answer.tensors}"
    for flaw in filter(None, (answer.problem, *answer.unloaded)):
        found.fail(flaw)
    if answer.wrong:
        found.fail(f"in transformers {count} tensors are not the trained ones: {some(answer.wrong)}")
    elif not found.wrong:
        found.expect(
            answer.error <= tolerance,
            f"transformers {answer.transformers} loads all {answer.tensors} tensors as they were trained",
            "the export's config.json describes another model than the trainer's config: "
            f"the logits differ by {answer.error:.1e} (tolerance {tolerance:.0e})",
        )
    return found


def _imported(loader: Records, saver: Records, found: Findings) -> None:
    loaded = whole_checksums(loader, 0, "weights")
    wanted = added_up(rank.the(Saved).weights for rank in saver.ranks)
    # Only DeepSeek's format has a place for the balancing bias.
    if not saver.config.get("model.name", "").startswith("deepseek"):
        wanted = {name: one for name, one in wanted.items() if ".expert_bias" not in name}
    names = [name for name in wanted if loaded.get(name) != wanted[name]]
    flaw = f"{len(names)} of {len(wanted)} tensors do not import back unchanged: {', '.join(kinds_of(names))}"
    found.expect(not names, f"{len(wanted)} tensors import back exactly", flaw)


CHECK = Check("export", judge, PROBES, obstacle, lambda trial: any(one.run.exports for one in trial.runs))
