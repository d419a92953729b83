"""The process of the prepare stage: it writes the starting model and the token samples."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from titancheck.errors import ExitCode, UsageError
from titancheck.files import write_atomic
from titancheck.sft.conversations import Conversation, read_conversations
from titancheck.sft.encoding import encode_all
from titancheck.sft.wordle.game import guess_in
from titancheck.sft.wordle.solver import play_games
from titancheck.worker.sft.samples import save_samples


def prepare(folder: Path, model: Path | None, data: Path | None, games: int, seq_len: int, seed: int) -> dict:
    if data is None:
        print(f"playing {games} games of Wordle", flush=True)
        data = folder / "games.jsonl"
        write_atomic(data, "".join(json.dumps(game) + "\n" for game in play_games(games, seed)))
    conversations = read_conversations(data)
    print(f"loading {model}" if model else "making a tiny Qwen3", flush=True)
    network, tokenizer = _pretrained(model) if model else _tiny(conversations, seed)
    encoded = encode_all(conversations, tokenizer, seq_len)
    save_samples(folder / "samples", encoded.samples)
    untied = _untie(network)
    network.save_pretrained(folder / "model", max_shard_size="1000GB")
    tokenizer.save_pretrained(folder / "model")
    return {
        "conversations": len(conversations),
        "samples": len(encoded.samples),
        "tokens": sum(len(sample.tokens) for sample in encoded.samples),
        "trained_tokens": sum(sum(sample.trained) for sample in encoded.samples),
        "longest": encoded.longest,
        "cut": encoded.cut,
        "dropped": encoded.dropped,
        "secrets": sorted({secret for row in conversations if (secret := _secret(row))}),
        "parameters": network.num_parameters(),
        "untied": untied,
    }


def _tiny(conversations: list[Conversation], seed: int) -> tuple[Any, Any]:
    from titancheck.sft.tiny import tiny_model, tiny_tokenizer

    texts = (f"{turn['role']}\n{turn['content']}" for row in conversations for turn in row.messages)
    tokenizer = tiny_tokenizer(texts)
    return tiny_model(tokenizer, seed), tokenizer


def _pretrained(folder: Path) -> tuple[Any, Any]:
    from titancheck.sft.server.engine import load_chat_model

    return load_chat_model(folder, "auto")


def _untie(network: Any) -> bool:
    """torchtitan's Llama cannot tie the output layer to the embedding, nor can its Qwen3 under FSDP."""
    import torch

    if not network.config.tie_word_embeddings:
        return False
    network.config.tie_word_embeddings = False
    network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.detach().clone())
    return True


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
