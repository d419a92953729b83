"""A checkpoint that the other side saved resumes on this one, and goes on as it would have there."""

import shutil
from dataclasses import replace
from pathlib import Path

from titancheck.checks import noise, resume
from titancheck.checks.changes import Changes, obstacle
from titancheck.checks.trial import Check, LaunchFailed, Trial, Variant, note_on_settings
from titancheck.checks.verdict import Verdict
from titancheck.worker.protocol import Intents


def judge(trial: Trial) -> Verdict:
    run = resume.saving_run(trial)
    own, found = trial.runs[run], Changes("upgrade", trial)
    last = own.run.steps if own.run.steps in resume.USABLE_STEPS else resume.OWN_STEPS
    stop, intents = (last + 1) // 2, Intents(seeded=True, steps=last, resume=True, log_each_step=True)
    saving = Variant(
        "upgrade", run, probes=resume.PROBES, intents=replace(intents, save_every=stop), elsewhere=True
    )
    theirs = trial.launch(saving)
    # Its records may come from the cache, so their paths say only where it lies within its dump folder.
    within = Path(*theirs.run.checkpoint_folder.rpartition("/dump/")[2].split("/"), f"step-{stop}")
    shutil.copytree(theirs.folder / "dump" / within, trial.dump_for("upgrade") / within)
    try:
        ours = trial.launch(Variant("upgrade", run, probes=resume.PROBES, intents=intents, dump="upgrade"))
    except LaunchFailed as failure:
        found.add("upgrade", f"its checkpoint does not resume here: {failure}")
        return found.verdict("")
    found.notes += note_on_settings("upgrade", ours, own)
    precision = noise.precision_of(own)
    tolerance = None if trial.settings.exact else precision.tolerance(noise.OF_A_SUM)
    step, problem = resume.continues(ours, theirs, stop, theirs, tolerance, whole=True)
    if problem:
        found.add("upgrade", f"after resuming from its checkpoint, {problem}", step)
    held = f"loads exactly, and goes on for {last - stop} steps as it did there"
    return found.verdict(f"a checkpoint of {trial.other_side} {held}")


def _by_default(trial: Trial) -> bool:
    return any(map(resume.saves, trial.runs))


CHECK = Check("upgrade", judge, (), obstacle, _by_default)
