import math
from dataclasses import replace

import pytest

from titancheck.errors import UsageError
from titancheck.sft.evaluation import Rollout, environment_arguments, environment_source, judge_rollouts
from titancheck.sft.gate import interval, judge
from titancheck.sft.recipe import load_recipe
from titancheck.sft.wordle import game, words

RECIPE = load_recipe()


def rollouts(*rewards, error=""):
    """Two rollouts an example."""
    return [Rollout(str(i // 2), {"reward": reward}, error, "crane", ()) for i, reward in enumerate(rewards)]


def failing(before, after, thresholds=None):
    verdicts = judge(before, after, thresholds or {"reward": 0.25}, wordle=True)
    return {verdict.name: verdict.detail for verdict in verdicts if verdict.status != "passed"}


def test_the_gate_passes_a_model_that_learned():
    assert failing(rollouts(0, 0), rollouts(0.2, 0.3)) == {}


@pytest.mark.parametrize(
    ("before", "after", "check"),
    [
        (rollouts(0, 0), rollouts(0.2, 0.29), "scores"),
        (rollouts(0, 0), rollouts(1, math.nan), "scores"),
        (rollouts(0, 0), rollouts(1, 1, error="EmptyModelResponseError()"), "rollouts"),
        (rollouts(0.3, 0.3), rollouts(1, 1), "untrained"),
    ],
)
def test_each_check_of_the_gate_can_fail(before, after, check):
    assert list(failing(before, after)) == [check]


def test_a_misspelt_threshold_fails():
    assert "Did you mean 'reward'?" in failing(rollouts(0), rollouts(1), {"rewrd": 0.1})["scores"]


def test_the_interval_counts_examples_not_rollouts():
    mean, low, high = interval(rollouts(*[0, 0, 1, 1] * 50), "reward")
    assert mean == 0.5
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / math.sqrt(100), abs=0.02)


def test_boards_show_refused_moves_and_the_unmarked_last_guess():
    texts = [
        *("<guess>[cream]</guess>", "C R E A M\nG G Y Y X\nYou have 5 guesses left."),
        *("<guess>[cream]</guess>", "You attempted an invalid move."),
        *("<guess>[crane]</guess>", "Congratulations!"),
    ]
    played = [replace(rollouts(1)[0], turns=[{"content": text} for text in texts])]
    board = judge(rollouts(0), played, {"reward": 0.5}, wordle=True)[0].data["games"][-1]
    assert board["rows"] == [["cream", "GGYYX"], ["cream", "invalid move"], ["crane", "GGGGG"]]


@pytest.mark.parametrize(
    ("saved", "status", "words"),
    [
        (rollouts(0, 1), "passed", "mean reward 0.500"),
        (rollouts(0, 0, error="EmptyModelResponseError()"), "passed", "2 rollouts"),
        (rollouts(0, 0, error="ModelError() -> APIConnectionError()"), "failed", "2 of 2 rollouts failed"),
        (rollouts(1, 1, 1), "failed", "saved 3 rollouts, not 4"),
        ([], "failed", "saved 0 rollouts"),
    ],
)
def test_vf_eval_is_judged_by_what_it_saved(saved, status, words):
    verdict = judge_rollouts("after", saved, RECIPE)
    assert verdict.status == status
    assert words in verdict.detail


def test_no_secret_of_the_training_data_is_evaluated():
    assert environment_arguments(RECIPE, words.TRAINING)["secrets"] == list(words.HELD_OUT)
    assert "actor" in words.HELD_OUT
    assert "actor" not in environment_arguments(RECIPE, ["actor"])["secrets"]
    with pytest.raises(UsageError, match="a game for each"):
        environment_arguments(RECIPE, words.WORDS)
    with pytest.raises(UsageError, match="the secret 'amber'"):
        environment_arguments(replace(RECIPE, env_args={"secrets": ["amber"]}), ["amber"])


def test_a_missing_environment_is_refused():
    with pytest.raises(UsageError, match="not installed"):
        environment_source("owner/no-such-environment")


@pytest.mark.parametrize(
    ("guess", "secret", "marks"),
    [("sheep", "wheel", "XGGGX"), ("apple", "plate", "YYXYG"), ("geese", "these", "XXGGG")],
)
def test_marks_count_each_letter_once(guess, secret, marks):
    assert game.marks(guess, secret) == marks
