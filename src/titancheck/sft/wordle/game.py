"""TextArena's Wordle without its downloads, and the text that passes between it and a player."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from titancheck.sft.wordle.words import WORDS

GAME = "Wordle-v0"
SYSTEM_PROMPT = "Reason inside <think></think>, then give one word as <guess>[word]</guess>."
_BOARD_ROW = re.compile(r"^((?:\w ){4}\w)\n((?:[GYX] ){4}[GYX])$", re.MULTILINE)
_GUESS = re.compile(r"<guess>\s*\[(\w+)\]\s*</guess>")


@contextlib.contextmanager
def offline_corpus() -> Iterator[None]:
    """Import and make the game inside this: it reads NLTK data, which it would otherwise download."""
    import nltk

    tagger = "taggers/averaged_perceptron_tagger_eng/averaged_perceptron_tagger_eng"
    files = {
        "corpora/words/en": "\n".join(WORDS),
        "corpora/words/en-basic": "\n".join(WORDS),
        # The game keeps the nouns of the list. All of ours are, so a tagger with one class will do.
        f"{tagger}.weights.json": "{}",
        f"{tagger}.tagdict.json": "{}",
        f"{tagger}.classes.json": json.dumps(["NN"]),
    }
    with tempfile.TemporaryDirectory(prefix="titancheck-nltk-") as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        nltk.data.path.insert(0, folder)
        try:
            with mock.patch.object(nltk, "download", return_value=True):
                yield
        finally:
            nltk.data.path.remove(folder)


def latest_feedback(observation: str) -> str:
    """The game repeats its whole history in each observation; a chat needs only what is new."""
    return observation.rpartition("[GAME]")[2].rpartition("Feedback:")[2].strip()


def board_row(feedback: str) -> tuple[str, str] | None:
    """The guess and its marks, such as ("crane", "GYXXG"); None after an invalid move."""
    row = _BOARD_ROW.search(feedback)
    return (row[1].replace(" ", "").lower(), row[2].replace(" ", "")) if row else None


def guess_in(reply: str) -> str | None:
    guess = _GUESS.search(reply)
    return guess[1].lower() if guess else None


def marks(guess: str, secret: str) -> str:
    """G in place, Y elsewhere, X absent. Each letter of the secret answers for one letter of the guess."""
    spare = [wanted for letter, wanted in zip(guess, secret, strict=True) if letter != wanted]
    result = ""
    for letter, wanted in zip(guess, secret, strict=True):
        if letter == wanted:
            result += "G"
        elif letter in spare:
            spare.remove(letter)
            result += "Y"
        else:
            result += "X"
    return result
