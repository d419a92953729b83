"""A generated tokenizer and corpus, so that a run downloads nothing."""

import functools
import json
import random
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.files import write_atomic

_WORDS = [
    onset + vowel + coda for onset in "bdfgklmnprst" for vowel in "aeiou" for coda in ("", "n", "r", "s")
]


def stand_ins(cache_root: Path) -> Path:
    """Their folder. The worker supplies them where a config names test assets that are absent."""
    folder = cache_root / "assets-2"
    for name, content in _files().items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            try:
                write_atomic(path, content)
            except OSError as error:
                raise UsageError(
                    f"cannot write to {cache_root}: {error.strerror}. "
                    "Choose another --cache-dir, or pass --no-cache."
                ) from None
    return folder


@functools.cache
def _files() -> dict[str, bytes]:
    special = ["<unk>", "<s>", "</s>"]
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "unk_token": "<unk>",
            "vocab": {word: id_ for id_, word in enumerate(special + _WORDS)},
        },
    }
    settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return {
        "tokenizer/tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer/tokenizer_config.json": json.dumps(settings).encode(),
        # Under this name `datasets` finds the file with its first pattern, and skips 65 more.
        "corpus/data/train-00000-of-00001.jsonl": "".join(
            json.dumps({"text": text}) + "\n" for text in _documents()
        ).encode(),
    }


def _documents() -> list[str]:
    """Each word has a few likely successors, so there is something to learn, and no two samples match."""
    draw = random.Random(0).random  # the one method whose sequence Python promises to keep
    documents = []
    for _ in range(2000):
        word, words = int(draw() * len(_WORDS)), []
        for _ in range(20 + int(draw() * 80)):
            words.append(_WORDS[word])
            word = (word * 7 + int(draw() * 6)) % len(_WORDS)
        documents.append(" ".join(words))
    return documents
