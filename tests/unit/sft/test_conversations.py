import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.errors import UsageError
from titancheck.sft.conversations import read_conversations

ASK, REPLY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hé\u2028llo"}
GOOD = {"messages": [ASK, REPLY]}


def write(folder, *rows):
    path = folder / "data.jsonl"
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    "row",
    [
        GOOD,
        json.dumps(GOOD, ensure_ascii=False),
        json.dumps([GOOD], indent=2),
        {"prompt": [ASK], "completion": [REPLY]},
        {"prompt": ASK["content"], "completion": REPLY["content"]},
        {"messages": json.dumps([ASK, REPLY])},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}, REPLY]},
    ],
)
def test_every_form_reads_alike(tmp_path, row):
    (conversation,) = read_conversations(write(tmp_path, row))
    assert (conversation.messages, conversation.trained) == ((ASK, REPLY), (1,))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    path = tmp_path / "data.jsonl"
    path.write_bytes(f"{json.dumps(GOOD)}\r\n\r\n{json.dumps(GOOD)}\r\n".encode(encoding))
    assert [row.origin for row in read_conversations(path)] == [f"{path}:1", f"{path}:3"]


def test_parquet_nulls_and_folders(tmp_path):
    row = {"prompt": [ASK], "completion": [{**REPLY, "weight": 0}, ASK, REPLY], "answer": "crane"}
    for name in ("a", "b"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / f"{name}.parquet")
    first, second = read_conversations(tmp_path)
    assert (first.messages, first.trained, first.answer) == ((ASK, REPLY, ASK, REPLY), (3,), "crane")
    assert second.origin.endswith("b.parquet: row 1")


def test_the_prompt_is_context_only(tmp_path):
    (row,) = read_conversations(write(tmp_path, {"prompt": [ASK, REPLY, ASK], "completion": [REPLY]}))
    assert row.trained == (3,)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ('{"messages": [', "not valid JSON"),
        ("3", "must be an object"),
        ({"text": "x"}, "it has text"),
        ({"messages": [ASK]}, "no assistant turn"),
        ({"messages": [REPLY]}, "answers nothing"),
        ({"messages": [ASK, {**REPLY, "role": "asistant"}]}, "Did you mean 'assistant'"),
        ({"messages": [ASK, {**REPLY, "content": 3}]}, "message 2 has no text"),
        ({"messages": [ASK, {**REPLY, "content": "\ud800"}]}, "message 2 has no text"),
        ({"messages": [ASK, {**REPLY, "content": " "}]}, "empty assistant turn"),
        ({"messages": [ASK, {**REPLY, "weight": 0.5}]}, "0 or 1"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, words):
    with pytest.raises(UsageError, match=rf"(?s)data\.jsonl:3: .*{words}.*\(1 of 3\)"):
        read_conversations(write(tmp_path, GOOD, "", row, GOOD))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", "", "no rows"),
        ("a.parquet", "PAR1", "not valid parquet"),
        ("a.parquet", "version h", "LFS"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=words):
        read_conversations(tmp_path / name)


KEYS = st.sampled_from(["messages", "prompt", "completion", "role", "content", "weight", "tools", "text"])
JSON = st.recursive(
    st.sampled_from([None, 0, 1.5, "", "user", "assistant", "[]", ASK, REPLY]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_any_row_is_read_or_refused_by_number(tmp_path_factory, row):
    try:
        rows = read_conversations(write(tmp_path_factory.getbasetemp(), GOOD, row))
    except UsageError as error:
        assert "data.jsonl:2: " in str(error)
    else:
        assert {rows[1].messages[index]["role"] for index in rows[1].trained} == {"assistant"}
