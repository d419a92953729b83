"""Reads chat data: parquet, JSON or JSON Lines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from titancheck.errors import UsageError
from titancheck.files import read_text
from titancheck.sft.formats import BadRow, chat_in, parsed

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson")
SHOWN = 5


@dataclass(frozen=True)
class Conversation:
    origin: str  # "games.jsonl:12" or "games.parquet: row 12", counted from 1
    messages: tuple[dict[str, Any], ...]
    trained: tuple[int, ...]  # the messages to learn from
    tools: list[Any] | None = None
    answer: str | None = None


def data_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"the data {path} does not exist. Give a parquet or JSON file, or a folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
    # Beside other files, a .json one describes the data set, as a Hugging Face folder's does.
    files = [file for file in files if file.suffix.lower() != ".json"] or files
    if not files:
        raise UsageError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the file, or its own folder.")
    return files


def read_conversations(path: Path) -> list[Conversation]:
    """Every row, or a UsageError that names the bad ones: none is skipped."""
    conversations, problems = [], []
    for file in data_files(path):
        from_a_table = _is_parquet(file)
        for origin, row in _parquet_rows(file) if from_a_table else _json_rows(file):
            try:
                conversations.append(_conversation(origin, row, from_a_table))
            except BadRow as problem:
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


def _is_parquet(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    if start.startswith(b"vers"):
        raise UsageError(f"{file} is a Git LFS pointer, not the data. Run 'git lfs pull'.")
    return start == b"PAR1" or file.suffix.lower() == ".parquet"


def _parquet_rows(file: Path) -> Iterator[tuple[str, object]]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(file).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{file} is not valid parquet: {error} Write or download it again.") from None
    return ((f"{file}: row {number}", row) for number, row in enumerate(rows, 1))


def _json_rows(file: Path) -> Iterator[tuple[str, object]]:
    text = read_text(file)
    if isinstance(whole := parsed(text), list):  # one JSON array, as json.dump writes it
        yield from ((f"{file}: row {number}", row) for number, row in enumerate(whole, 1))
        return
    # Not splitlines(): U+2028 may stand inside a JSON string. Joined files keep their byte-order marks.
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():
            yield f"{file}:{number}", parsed(line)


def _conversation(origin: str, row: object, from_a_table: bool) -> Conversation:
    if isinstance(row, BadRow):
        raise row
    if not isinstance(row, Mapping):
        raise BadRow("a row must be an object.")
    messages, context, tools = chat_in(row, from_a_table)
    weights = [message.pop("weight", 1) for message in messages]
    trained = [
        index
        for index, message in enumerate(messages)
        if index >= context and message["role"] == "assistant" and weights[index]
    ]
    if not trained:
        raise BadRow("it has no assistant turn to train on.")
    if trained[0] == 0:
        raise BadRow("it starts with an assistant turn, which answers nothing.")
    for index in trained:
        if not (messages[index]["content"].strip() or messages[index].get("tool_calls")):
            raise BadRow(f"message {index + 1} is an empty assistant turn.")
    answer = row["answer"] if isinstance(row.get("answer"), str) else None
    return Conversation(origin, tuple(messages), tuple(trained), tools, answer)
