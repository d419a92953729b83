"""Training data: games that a solver plays against the real environment."""

import random
from typing import Any

from titancheck.sft.wordle.game import GAME, SYSTEM_PROMPT, board_row, latest_feedback, marks, offline_corpus
from titancheck.sft.wordle.words import TRAINING, WORDS

# A perfect solver wins in three turns, so a student would never see a late turn or a refused move.
EXPLORE = 0.6
BLUNDER = 0.1


def play_games(count: int, seed: int) -> list[dict[str, Any]]:
    """Rows with `messages` and `answer`. Blunders carry weight 0: they are context, not examples."""
    with offline_corpus():
        import textarena

        game = textarena.make(GAME)
    chance = random.Random(seed)
    return [_play(game, TRAINING[index % len(TRAINING)], chance) for index in range(count)]


def _play(game: Any, secret: str, chance: random.Random) -> dict[str, Any]:
    game.reset(num_players=1)
    game.full_observations.clear()  # the observation wrapper survives a reset
    game.state.game_state["secret_word"] = secret
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": game.get_observation()[1]},
    ]
    fitting, tried, blundered = list(WORDS), list[str](), False
    while True:
        blunder = bool(tried) and not blundered and chance.random() < BLUNDER
        fresh = [word for word in WORDS if word not in tried]
        guess = chance.choice(tried if blunder else fresh if chance.random() < EXPLORE else fitting)
        reply = f"<think>Try another word.</think>\n<guess>[{guess}]</guess>"
        messages.append({"role": "assistant", "content": reply, **({"weight": 0} if blunder else {})})
        done, _ = game.step(f"[{guess}]")
        if done:
            return {"messages": messages, "answer": secret}
        feedback = latest_feedback(game.get_observation()[1])
        messages.append({"role": "user", "content": feedback})
        blundered |= blunder
        if row := board_row(feedback):
            tried.append(guess)
            fitting = [word for word in fitting if marks(guess, word) == row[1]]
