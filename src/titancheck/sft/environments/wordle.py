"""The `wordle` environment for verifiers: TextArena's game, offline, scored on held-out words.

vf-eval imports an environment by its bare name, so this folder is on sys.path, after site-packages.
"""

import itertools
import random
from collections.abc import Sequence
from typing import Any

import verifiers as vf
from datasets import Dataset

from titancheck.sft.wordle import game, words

with game.offline_corpus():
    from verifiers.legacy.envs.integrations.textarena_env import TextArenaEnv


def correct_answer(parser: Any, completion: Any, answer: str, **_: Any) -> float:
    return float(parser.parse_answer(completion) == f"[{answer}]")


def partial_answer(parser: Any, completion: Any, answer: str, **_: Any) -> float:
    """In a game that was not won: 0.2 a green and 0.1 a yellow in the last feedback."""
    if correct_answer(parser, completion, answer):
        return 0.0
    for message in reversed(parser.get_user_messages(completion)):
        if row := game.board_row(message["content"]):
            return 0.2 * row[1].count("G") + 0.1 * row[1].count("Y")
    return 0.0


def length_bonus(parser: Any, completion: Any, answer: str, **_: Any) -> float:
    """A win, divided by the turns that it took."""
    turns = len(parser.get_assistant_messages(completion))
    return correct_answer(parser, completion, answer) / max(turns, 1)


class Wordle(TextArenaEnv):
    def __init__(self, secrets: Sequence[str], **options: Any) -> None:
        self._secrets = secrets
        super().__init__(game=game.GAME, **options)

    def ta_to_hf(self) -> tuple[Dataset, Dataset]:
        # The parent draws both sets from one list, so they would overlap.
        _, rules = self.ta_env.get_observation()
        training, evaluation = (
            Dataset.from_list([{"question": rules, "answer": secret} for secret in secrets])
            for secrets in (words.TRAINING, self._secrets)
        )
        return training, evaluation


def load_environment(
    secrets: Sequence[str] = words.HELD_OUT,
    num_eval_examples: int | None = None,
    system_prompt: str = game.SYSTEM_PROMPT,
    seed: int = 0,
) -> Wordle:
    """`secrets` are the words to evaluate on; they come round again if `num_eval_examples` asks for more."""
    shuffled = random.Random(seed).sample(list(secrets), len(secrets))
    chosen = list(itertools.islice(itertools.cycle(shuffled), num_eval_examples or len(shuffled)))
    parser = vf.XMLParser(fields=["think", "guess"], answer_field="guess")
    format_reward = parser.get_format_reward_func()
    format_reward.__name__ = "format_reward"
    rubric = vf.Rubric(
        funcs=[correct_answer, partial_answer, length_bonus, format_reward],
        weights=[1.0, 1.0, 1.0, 0.2],
        parser=parser,
    )
    with game.offline_corpus():
        return Wordle(
            chosen,
            system_prompt=system_prompt,
            parser=parser,
            rubric=rubric,
            feedback_fn=game.latest_feedback,
        )
