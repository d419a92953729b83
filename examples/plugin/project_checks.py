"""A project's own check, launcher and triage signatures. Name this file in the `plugins` setting."""

from pathlib import Path

from titancheck.extend import Check, Supervised, Verdict, torchrun_command


def loss_falls(trial):
    curve = trial.runs[-1].curve("loss")
    first, last = curve[min(curve)], curve[max(curve)]
    status = "passed" if last < first else "failed"
    return Verdict("loss_falls", status, f"the loss went from {first:.3f} to {last:.3f}", step=max(curve))


class NiceLauncher:
    """torchrun at a low priority, for a shared machine."""

    def __init__(self, settings):
        self.settings = settings

    def start(self, job):
        return Supervised(["nice", *torchrun_command(job)], job.log, {**job.env, **job.placement}, job.cwd)

    def close(self):
        pass


def titancheck_register(registry):
    registry.add_check(Check("loss_falls", loss_falls))
    registry.add_launcher("nice", NiceLauncher)
    registry.add_signatures(Path(__file__).with_name("signatures.toml"))
