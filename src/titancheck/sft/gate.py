"""The gate: verdicts on the scores before and after training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from titancheck.checks.verdict import Verdict
from titancheck.errors import did_you_mean
from titancheck.sft.evaluation import Rollout
from titancheck.sft.wordle import game

BOARDS = 4
_NOT_REWARDS = ("num_turns",)  # on a scale of its own


def judge(
    before: Sequence[Rollout], after: Sequence[Rollout], thresholds: Mapping[str, float], wordle: bool
) -> tuple[Verdict, ...]:
    reported = {name for rollout in after for name in rollout.scores}
    for name in thresholds.keys() - reported:
        detail = f"the environment reports no score named '{name}'. {did_you_mean(name, reported)}"
        return (Verdict("scores", "failed", detail),)
    scores: dict[str, Any] = {
        name: {
            "before": interval(before, name),
            "after": interval(after, name),
            "threshold": thresholds.get(name),
        }
        for name in dict.fromkeys([*thresholds, *sorted(reported.difference(_NOT_REWARDS))])
    }

    def short(when: str) -> list[str]:
        means = {name: scores[name][when][0] for name in thresholds}
        # Written so that NaN falls short. A mean of 0.9s may come out a last bit under 0.9.
        return [
            f"{name} {means[name]:.3f} is under {least:g}"
            for name, least in thresholds.items()
            if not means[name] >= least - 1e-9
        ]

    rows = [
        "{} {:.3f} → {:.3f} (95%: {:.3f} to {:.3f}), needs {:g}".format(
            name, scores[name]["before"][0], *scores[name]["after"], least
        )
        for name, least in thresholds.items()
    ]
    headline = ", ".join(short("after")) or "every score reaches its threshold"
    boards = [*_boards("before", before[:1]), *_boards("after", after)] if wordle else []
    errors = [rollout.error for rollout in after if rollout.error]
    idle = "the model passed before it was trained, so this gate shows nothing. Raise the thresholds."
    return (
        Verdict(
            "scores",
            _status(not short("after")),
            "\n".join([headline, *rows]),
            data={"scores": scores, "games": boards},
        ),
        Verdict(
            "rollouts",
            _status(not errors),
            "\n".join([f"{len(errors)} of {len(after)} ended in an error", *errors[:1]]),
        ),
        Verdict(
            "untrained",
            _status(bool(short("before"))),
            f"it fails, as it must: {', '.join(short('before'))}" if short("before") else idle,
        ),
    )


def interval(rollouts: Sequence[Rollout], name: str) -> list[float]:
    """The mean and a 95% bootstrap interval over examples, since one example's rollouts are related."""
    by_example = defaultdict(list)
    for rollout in rollouts:
        by_example[rollout.example].append(rollout.scores.get(name, 0.0))
    groups = list(by_example.values())
    means = np.array([np.mean(group) for group in groups] if len(groups) > 1 else groups[0], float)
    resampled = np.random.default_rng(0).choice(means, (2000, len(means))).mean(axis=1)
    return [float(value) for value in (means.mean(), *np.quantile(resampled, [0.025, 0.975]))]


def _status(passed: bool) -> str:
    return "passed" if passed else "failed"


def _boards(when: str, rollouts: Sequence[Rollout]) -> list[dict[str, Any]]:
    """From the best game to the worst, evenly spread, so that the choice flatters nothing."""
    ranked = sorted(rollouts, key=lambda rollout: -rollout.scores["reward"])
    places = np.unique(np.linspace(0, len(ranked) - 1, BOARDS).round().astype(int))
    return [
        {"label": f"{when}, reward {one.scores['reward']:.2f}", "secret": one.answer, "rows": _rows(one)}
        for one in (ranked[place] for place in places)
    ]


def _rows(rollout: Rollout) -> list[list[str]]:
    rows = []
    texts = [str(turn.get("content") or "") for turn in rollout.turns]
    for reply, feedback in zip(texts[::2], texts[1::2], strict=False):
        guess = game.guess_in(reply) or ""
        if row := game.board_row(feedback):
            rows.append(list(row))
        elif "invalid move" not in feedback.lower() and len(guess) == len(rollout.answer):
            rows.append([guess, game.marks(guess, rollout.answer)])  # the game does not mark its last guess
        else:
            rows.append([guess, "invalid move"])
    return rows
