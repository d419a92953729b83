"""The process of the prepare stage: it writes the starting model and the token samples."""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

from titancheck.errors import ExitCode, UsageError
from titancheck.files import write_atomic
from titancheck.report.clean import shorten
from titancheck.sft.conversations import Conversation, read_conversations
from titancheck.sft.encoding import encode_all, marked
from titancheck.sft.preparation import HELD_OUT, SAMPLES
from titancheck.sft.wordle.game import guess_in
from titancheck.sft.wordle.solver import play_games
from titancheck.worker.sft.samples import Sample, save_samples

LEAST_PROMPTS = 8
HELD_SHARE, FEWEST_HELD, MOST_HELD = 0.1, 4, 64
SHOWN = 3


def prepare(
    folder: Path,
    model: Path | None,
    data: Path | None,
    games: int,
    seq_len: int,
    seed: int,
    hold_out: bool = False,
) -> dict[str, Any]:
    if data is None:
        print(f"playing {games} games of Wordle", flush=True)
        data = folder / "games.jsonl"
        write_atomic(data, "".join(json.dumps(game) + "\n" for game in play_games(games, seed)))
    conversations = read_conversations(data)
    training, held = split(conversations, seed) if hold_out else (conversations, [])
    print(f"loading {model}" if model else "making a tiny Qwen3", flush=True)
    network, tokenizer = _pretrained(model) if model else _tiny(training, seed)
    encoded = encode_all(conversations, tokenizer, seq_len)
    held_origins = {row.origin for row in held}
    samples = [one for origin, one in encoded.samples if origin not in held_origins]
    # The last of each row's samples: it has seen the most of the conversation.
    unseen = list({origin: one for origin, one in encoded.samples if origin in held_origins}.values())
    if not samples or (hold_out and len(unseen) < 2):
        raise UsageError(
            f"too few rows fit {seq_len} tokens. Raise training.seq_len; the longest needs {encoded.longest}."
        )
    save_samples(folder / SAMPLES, samples)
    if unseen:
        save_samples(folder / HELD_OUT, unseen[:MOST_HELD], once=True)
    parameters = network.num_parameters()
    _save(network, folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return {
        "conversations": len(conversations),
        "samples": len(samples),
        "held_out": [row.origin for row in held],
        "tokens": sum(len(sample.tokens) for sample in samples),
        "trained_tokens": sum(sum(sample.trained) for sample in samples),
        "longest": encoded.longest,
        "cut": encoded.cut,
        "dropped": encoded.dropped,
        "secrets": sorted({secret for row in conversations if (secret := _secret(row))}),
        "parameters": parameters,
        "marked": marked(samples[0], tokenizer),
        "asked": [_asked(sample, tokenizer) for sample in unseen[:SHOWN]],
    }


def split(conversations: list[Conversation], seed: int) -> tuple[list[Conversation], list[Conversation]]:
    """Rows with one prompt stay together, or the held-out ones would have been trained too."""
    prompts = [json.dumps(row.messages[: row.trained[0]], default=str) for row in conversations]
    distinct = list(dict.fromkeys(prompts))
    if len(distinct) < LEAST_PROMPTS:
        raise UsageError(
            f"the data has {len(distinct)} different prompts, and holding some out takes {LEAST_PROMPTS}. "
            "Give more rows, or score in an environment with --env."
        )
    count = min(max(round(HELD_SHARE * len(distinct)), FEWEST_HELD), MOST_HELD)
    chosen = set(random.Random(seed).sample(distinct, count))
    rows = list(zip(conversations, prompts, strict=True))
    return [row for row, one in rows if one not in chosen], [row for row, one in rows if one in chosen]


def _asked(sample: Sample, tokenizer: Any) -> str:
    first = sample.trained.index(True)
    end = [*sample.trained, False].index(False, first)
    asked, wanted = (
        tokenizer.decode(one, skip_special_tokens=True)
        for one in (sample.tokens[:first], sample.tokens[first:end])
    )
    return f"{asked[-120:]!r} wants {shorten(wanted, 120)!r}"


def _tiny(conversations: list[Conversation], seed: int) -> tuple[Any, Any]:
    from titancheck.sft.tiny import tiny_model, tiny_tokenizer

    texts = (f"{turn['role']}\n{turn['content']}" for row in conversations for turn in row.messages)
    tokenizer = tiny_tokenizer(texts)
    return tiny_model(tokenizer, seed), tokenizer


def _pretrained(folder: Path) -> tuple[Any, Any]:
    from titancheck.sft.server.engine import load_chat_model

    return load_chat_model(folder, "auto")


def _save(network: Any, folder: Path) -> None:
    """A tied output layer is saved as a copy too, since the trainer loads each of its layers by name."""
    import torch

    config, tied = network.config, network.config.tie_word_embeddings
    if tied:
        config.tie_word_embeddings = False
        network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.detach().clone())
    network.save_pretrained(folder, max_shard_size="1000GB")
    config.tie_word_embeddings = tied
    config.save_pretrained(folder)


def _secret(conversation: Conversation) -> str | None:
    """The word that a game was about. Without an `answer` column, its last guess is the best sign."""
    if conversation.answer and len(conversation.answer.strip()) == 5:
        return conversation.answer.strip().lower()
    return guess_in(conversation.messages[conversation.trained[-1]]["content"])


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("folder", "model", "data"):
        parser.add_argument(f"--{name}", type=Path)
    for name in ("games", "seq_len", "seed"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--hold_out", action="store_true")
    args = parser.parse_args()
    try:
        summary, code = prepare(**vars(args)), ExitCode.PASSED
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        summary, code = {"error": str(error)}, ExitCode.USAGE_ERROR
    write_atomic(args.folder / "summary.json", json.dumps({"format": 1, **summary}, indent=1))
    return code


if __name__ == "__main__":
    sys.exit(main())
