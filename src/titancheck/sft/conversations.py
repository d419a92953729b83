"""Reads chat data: parquet or JSON Lines, as `messages` or as `prompt` plus `completion`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_text

ROLES = ("system", "developer", "user", "assistant", "tool")
SUFFIXES = (".parquet", ".jsonl", ".ndjson")
SHOWN = 5


@dataclass(frozen=True)
class Conversation:
    origin: str  # "games.jsonl:12" or "games.parquet: row 12", counted from 1
    messages: tuple[dict[str, Any], ...]
    trained: tuple[int, ...]  # the messages to learn from
    tools: list[Any] | None = None
    answer: str | None = None


class _BadRow(Exception):
    pass


def data_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"the data {path} does not exist. Give a parquet or JSON Lines file, or a folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
    if not files:
        raise UsageError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the file, or its own folder.")
    return files


def read_conversations(path: Path) -> list[Conversation]:
    """Every row, or a UsageError that names the bad ones: none is skipped."""
    conversations, problems = [], []
    for file in data_files(path):
        for origin, row in _rows(file):
            try:
                conversations.append(_conversation(origin, row))
            except _BadRow as problem:
                problems.append(f"{origin}: {problem}")
    refuse_rows(problems, len(conversations) + len(problems))
    if not conversations:
        raise UsageError(f"{path} has no rows. Give data with at least one conversation.")
    return conversations


def refuse_rows(problems: list[str], total: int) -> None:
    if problems:
        more = [f"... and {len(problems) - SHOWN} more"] if len(problems) > SHOWN else []
        advice = f"Correct or remove the bad rows ({len(problems)} of {total})."
        raise UsageError("\n".join([*problems[:SHOWN], *more, advice]))


def _rows(file: Path) -> Iterator[tuple[str, object]]:
    try:
        with file.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    if start.startswith(b"vers"):
        raise UsageError(f"{file} is a Git LFS pointer, not the data. Run 'git lfs pull'.")
    if start == b"PAR1" or file.suffix.lower() == ".parquet":
        return ((f"{file}: row {number}", row) for number, row in enumerate(_parquet(file), 1))
    return _json_rows(file)


def _parquet(file: Path) -> list[object]:
    import pyarrow
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(file).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{file} is not valid parquet: {error} Write or download it again.") from None


def _json_rows(file: Path) -> Iterator[tuple[str, object]]:
    text = read_text(file)
    if isinstance(whole := _parsed(text), list):  # one JSON array, as json.dump writes it
        yield from ((f"{file}: row {number}", row) for number, row in enumerate(whole, 1))
        return
    # Not splitlines(): U+2028 may stand inside a JSON string. Joined files keep their byte-order marks.
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():
            yield f"{file}:{number}", _parsed(line)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        return _BadRow(
            f"not valid JSON at column {error.colno} ({error.msg}). A line holds one whole object."
        )
    except (ValueError, RecursionError) as error:
        return _BadRow(f"not valid JSON ({error}).")


def _conversation(origin: str, row: object) -> Conversation:
    if isinstance(row, _BadRow):
        raise row
    if not isinstance(row, Mapping):
        raise _BadRow("a row must be an object.")
    if row.get("messages") is not None:
        context, rest = [], _turns(row, "messages", None)
    elif row.get("prompt") is not None and row.get("completion") is not None:
        context, rest = _turns(row, "prompt", "user"), _turns(row, "completion", "assistant")
    else:
        found = ", ".join(key for key, value in row.items() if value is not None) or "nothing"
        raise _BadRow(f"it needs 'messages', or 'prompt' and 'completion'; it has {found}.")
    messages = [_message(turn, number) for number, turn in enumerate([*context, *rest], 1)]
    weights = [message.pop("weight", 1) for message in messages]
    trained = [
        index
        for index, message in enumerate(messages)
        if index >= len(context) and message["role"] == "assistant" and weights[index]
    ]
    if not trained:
        raise _BadRow("it has no assistant turn to train on.")
    if trained[0] == 0:
        raise _BadRow("it starts with an assistant turn, which answers nothing.")
    for index in trained:
        if not (messages[index]["content"].strip() or messages[index].get("tool_calls")):
            raise _BadRow(f"message {index + 1} is an empty assistant turn.")
    tools = _turns(row, "tools", None) if row.get("tools") else None
    answer = row["answer"] if isinstance(row.get("answer"), str) else None
    return Conversation(origin, tuple(messages), tuple(trained), tools, answer)


def _turns(row: Mapping[str, Any], key: str, role_of_text: str | None) -> list[Any]:
    value = row[key]
    if value == "":
        raise _BadRow(f"'{key}' is empty.")
    if isinstance(value, str):
        parsed = _parsed(value)  # tables often keep a list as JSON text
        chat = isinstance(parsed, list) and any(isinstance(turn, dict) and "role" in turn for turn in parsed)
        value = [{"role": role_of_text, "content": value}] if role_of_text and not chat else parsed
    if not isinstance(value, list):
        raise _BadRow(f"'{key}' must be a list.")
    return value


def _message(turn: object, number: int) -> dict[str, Any]:
    if not isinstance(turn, Mapping) or not isinstance(turn.get("role"), str):
        raise _BadRow(f"message {number} must be an object with 'role' and 'content'.")
    # Parquet gives every message every key, with null where it had none.
    message = {key: value for key, value in turn.items() if value is not None}
    if message["role"] not in ROLES:
        raise _BadRow(f"message {number} has the role '{turn['role']}'. {did_you_mean(turn['role'], ROLES)}")
    if message.get("weight", 1) not in (0, 1):
        raise _BadRow(f"message {number} has the weight {message['weight']!r}. It must be 0 or 1.")
    content = text_of(message.get("content", "" if message.get("tool_calls") else None))
    if content is None:
        raise _BadRow(f"message {number} has no text in 'content'.")
    return {**message, "content": content}


def text_of(content: object) -> str | None:
    """A message's content, given as a string or as a list of text parts; None for anything else."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, Mapping) else None for part in content]
        content = "".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None
    if not isinstance(content, str):
        return None
    try:
        content.encode()
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can spell and no tokenizer takes
        return None
    return content
