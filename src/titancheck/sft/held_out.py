"""The gate for a user's own data: the loss on rows that were not trained, in the trainer and as served."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from titancheck.checks.trial import Check, Trial, Variant
from titancheck.checks.verdict import Verdict
from titancheck.files import write_atomic
from titancheck.report.clean import shorten
from titancheck.report.model import CaseResult
from titancheck.sft import preparation
from titancheck.sft.recipe import LOSS_DROP
from titancheck.sft.serving import Server
from titancheck.worker.protocol import Intents, dumps, loads
from titancheck.worker.sft.samples import load_samples

SCORES = "scores.json"
# On the trainer's and the server's loss: a share of it, and an amount.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = (1e-3, 1e-4), (0.03, 0.01)


@dataclass(frozen=True)
class Scores:
    losses: tuple[float, ...]  # of each sample, summed over its trained tokens
    counts: tuple[int, ...]
    asked: tuple[str, ...]  # for the first few: the question, and the reply that it wants
    replies: tuple[str, ...]

    @property
    def loss(self) -> float:
        return sum(self.losses) / sum(self.counts)


def _in_the_trainer(trial: Trial) -> Verdict:
    """One step over all those rows. The trainer reports the loss of the weights that it began with."""
    own = trial.runs[0]
    samples = Path(trial.plan.intents.samples).with_name(preparation.HELD_OUT)
    count, unit = len(load_samples(samples)), own.run.local_batch * own.data_ranks
    intents = Intents(
        samples=str(samples),
        import_from=str(Path(own.run.checkpoint_folder, f"step-{own.run.steps}")),
        global_batch=math.ceil(count / unit) * unit,
        steps=1,
        log_each_step=True,
    )
    # A rate at which this step moves a weight, as a launch must, whatever the user's is.
    loss = trial.launch(Variant("held out", intents=intents, set={"optimizer.lr": 1e-2})).curve("loss")[1]
    detail = f"the trainer's loss on {count} held-out samples is {loss:.4f}"
    return Verdict("held_out", "passed", detail, data={"loss": loss, "float32": own.run.float32})


CHECK = Check("held_out", _in_the_trainer)


def score(server: Server, prepared: Path, max_tokens: int, folder: Path) -> Verdict:
    samples = load_samples(prepared / preparation.HELD_OUT)
    losses = [
        -sum(one for one, trained in zip(server.log_probabilities(tokens), marks[1:], strict=True) if trained)
        for tokens, marks in samples
    ]
    asked = tuple(preparation.read_summary(prepared)["asked"])
    replies = (
        server.continuation(tokens[: marks.index(True)], max_tokens)
        for tokens, marks in samples[: len(asked)]
    )
    scores = Scores(tuple(losses), tuple(sum(marks[1:]) for _, marks in samples), asked, tuple(replies))
    write_atomic(folder / SCORES, dumps(scores))
    detail = f"the served model's loss on {len(samples)} held-out samples is {scores.loss:.4f}"
    return Verdict(folder.name, "passed" if math.isfinite(scores.loss) else "failed", detail)


def judge(
    before: Path, after: Path, train: CaseResult, thresholds: Mapping[str, float], exact: bool
) -> tuple[Verdict, ...]:
    """With `exact`, the server is known to compute in float32."""
    old, new = (loads(Scores, (folder / SCORES).read_bytes()) for folder in (before, after))
    (trainer,) = (check.data for check in train.checks if check.name == CHECK.name)
    share, amount = FLOAT32_TOLERANCE if exact and trainer["float32"] else NARROW_TOLERANCE
    tolerance = share * new.loss + amount
    agrees = abs(new.loss - trainer["loss"]) <= tolerance
    detail = f"the held-out loss is {new.loss:.4f} as served, and {trainer['loss']:.4f} in the trainer"
    advice = "\nthe trainer optimised another loss than the server's: look at its labels and its model"
    agreement = f"{detail} (tolerance {tolerance:.2g})" + ("" if agrees else advice)
    return _learned(old, new, thresholds[LOSS_DROP]), Verdict(
        "agreement", "passed" if agrees else "failed", agreement
    )


def _learned(old: Scores, new: Scores, least: float) -> Verdict:
    """The interval resamples rows, so that one lucky row passes nothing."""
    picks = np.random.default_rng(0).integers(len(old.losses), size=(2000, len(old.losses)))
    drops = 1 - np.array(new.losses)[picks].sum(1) / np.array(old.losses)[picks].sum(1)
    drop, (low, high) = 1 - new.loss / old.loss, np.quantile(drops, [0.025, 0.975])
    learned = drop >= least and low > 0
    detail = (
        f"the held-out loss goes from {old.loss:.4f} to {new.loss:.4f}, a drop of {drop:.1%} "
        f"(95%: {low:.1%} to {high:.1%}); it needs {least:.0%}, with an interval above 0"
    )
    replies = tuple(
        f"{asked}: before, {shorten(first, 200)!r}; after, {shorten(second, 200)!r}"
        for asked, first, second in zip(old.asked, old.replies, new.replies, strict=True)
    )
    if not learned:
        detail = "\n".join([detail, *replies, "train for more steps, or raise optimizer.lr"])
    return Verdict("loss", "passed" if learned else "failed", detail, notes=replies if learned else ())
