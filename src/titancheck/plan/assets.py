"""A generated tokenizer and corpus, so that a run downloads nothing."""

import functools
import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.files import write_atomic

# Stock configs name these files of torchtitan's repository, which no wheel holds.
_STOCK_TOKENIZER = Path("tests/assets/tokenizer")
_STOCK_DATA = Path("tests/assets/c4_test/data.json")
_WORDS = [
    onset + vowel + coda for onset in "bdfgklmnprst" for vowel in "aeiou" for coda in ("", "n", "r", "s")
]


def asset_overrides(config: Mapping[str, Any], cache_root: Path, cwd: Path = Path()) -> tuple[Override, ...]:
    """Overrides that supply what the config leaves to torchtitan's test assets, where those are absent."""
    supplied = {}
    tokenizer = config.get("model.tokenizer_path") or config.get("model.hf_assets_path", _STOCK_TOKENIZER)
    if Path(str(tokenizer)) == _STOCK_TOKENIZER and not (cwd / _STOCK_TOKENIZER).exists():
        supplied["model.hf_assets_path"] = "tokenizer"
    if (
        config.get("training.dataset", "c4_test") == "c4_test"
        and "training.dataset_path" not in config
        and not (cwd / _STOCK_DATA).exists()
    ):
        supplied["training.dataset_path"] = "corpus"
    if config.get("validation.enable") and "validation.dataset_path" not in config:
        supplied["validation.dataset_path"] = "corpus"
    overrides = [Override(key, (str(_generate(cache_root) / name),)) for key, name in supplied.items()]
    if "validation.dataset_path" in supplied:
        overrides.append(Override("validation.dataset", ("c4_test",)))
    return tuple(overrides)


def _generate(cache_root: Path) -> Path:
    folder = cache_root / "assets-2"
    for name, content in _files().items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            write_atomic(path, content)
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
        "generated-by-titancheck": b"",  # tells an adapter that a recipe's own assets come first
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
