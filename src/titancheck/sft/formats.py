"""From a row as people save it to the messages and tools that transformers' chat templates take."""

import json
from collections.abc import Mapping
from typing import Any

from titancheck.errors import did_you_mean

ROLES = ("system", "developer", "user", "assistant", "tool")
_OTHER_NAMES = {
    **{"human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant"},
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
}
_TOOL_KEYS = ("tools", "tool_defs", "oai_tools", "functions")
Message = dict[str, Any]


class BadRow(Exception):
    pass


def parsed(text: str) -> object:
    """The value, or else a BadRow for the caller to raise."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        return BadRow(f"not valid JSON at column {error.colno} ({error.msg}). A line holds one whole object.")
    except (ValueError, RecursionError) as error:
        return BadRow(f"not valid JSON ({error}).")


def chat_in(row: Mapping[str, Any], from_a_table: bool) -> tuple[list[Message], int, list[Any] | None]:
    """The messages, how many of the first are context only, and the tools.

    A table such as parquet gives every object every key, with null where it had none.
    """
    row = {key: value for key, value in row.items() if value is not None}
    if turns := next((key for key in ("messages", "conversations", "conversation") if key in row), None):
        context, rest = [], _list(row, turns)
    elif "prompt" in row and "completion" in row:
        context, rest = _list(row, "prompt", "user"), _list(row, "completion", "assistant")
    elif "instruction" in row and "output" in row:
        context, rest = [], _alpaca(row)
    else:
        wanted = "'messages', 'conversations', 'prompt' and 'completion', or 'instruction' and 'output'"
        raise BadRow(f"it needs {wanted}; it has {', '.join(row) or 'nothing'}.")
    key = next((key for key in _TOOL_KEYS if row.get(key)), None)
    tools = [_tool(one, from_a_table) for one in _list(row, key, exact=True)] if key else []
    declared = {one["function"]["name"]: one["function"].get("parameters") for one in tools}
    messages = [_message(one, at, from_a_table, declared) for at, one in enumerate([*context, *rest], 1)]
    opening = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    if messages and messages[0]["role"] == "system":
        opening = []
    return (
        [*(_message(one, 0, False, {}) for one in opening), *messages],
        len(opening) + len(context),
        tools or None,
    )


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


def tool_call(call: object, from_a_table: bool = False, declared: Mapping[str, Any] = {}) -> Message:
    """With its arguments as an object. As text, a template would write them as one escaped string."""
    call = _object(call, "a tool call")
    function = _object(call.get("function") or call, "a tool call's function")
    name, given = function.get("name"), function.get("arguments", function.get("parameters"))
    if not (name and isinstance(name, str)):
        raise BadRow("a tool call has no name.")
    arguments = _object(given or {}, f"the arguments of {name}")
    if not isinstance(given, str):
        schema = declared.get(name)
        known = schema.get("properties") if isinstance(schema, dict) else None
        arguments = (
            _without_nulls(arguments, () if from_a_table else known) if from_a_table or known else arguments
        )
    identity = {"id": call["id"]} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": name, "arguments": arguments}}


def _alpaca(row: Mapping[str, Any]) -> list[Any]:
    history = _list(row, "history") if row.get("history") else []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise BadRow("'history' must be a list of pairs, each a question and its answer.")
    parts = [row["instruction"], row.get("input", "")]
    asked = "\n".join(filter(None, parts)) if all(isinstance(part, str) for part in parts) else None
    output = str(row["output"]) if type(row["output"]) in (int, float) else row["output"]
    return [
        {"role": role, "content": text}
        for pair in (*history, (asked, output))
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _list(
    row: Mapping[str, Any], key: str, role_of_text: str | None = None, exact: bool = False
) -> list[Any]:
    """With `exact`, the items of a list that was JSON text stay text, in which a null is meant."""
    value = row[key]
    if value == "":
        raise BadRow(f"'{key}' is empty.")
    if isinstance(value, str):
        items = parsed(value)  # tables often keep a list as JSON text
        chat = isinstance(items, list) and any(isinstance(turn, dict) and "role" in turn for turn in items)
        value = [{"role": role_of_text, "content": value}] if role_of_text and not chat else items
        if exact and isinstance(value, list):
            value = [one if isinstance(one, str) else json.dumps(one) for one in value]
    if not isinstance(value, list):
        raise BadRow(f"'{key}' must be a list.")
    return value


def _message(turn: object, number: int, from_a_table: bool, declared: Mapping[str, Any]) -> Message:
    turn = parsed(turn) if isinstance(turn, str) else turn
    message = {key: one for key, one in turn.items() if one is not None} if isinstance(turn, Mapping) else {}
    role, content = (
        message.pop("role", message.pop("from", None)),
        message.pop("content", message.pop("value", None)),
    )
    if not isinstance(role, str):
        raise BadRow(f"message {number} must be an object with 'role' and 'content', or 'from' and 'value'.")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if role == "function_call":  # ShareGPT's turn that is a call
        role, content, calls = "assistant", "", content
    role = _OTHER_NAMES.get(role, role)
    if role not in ROLES:
        raise BadRow(f"message {number} has the role '{role}'. {did_you_mean(role, ROLES)}")
    if message.get("weight", 1) not in (0, 1):
        raise BadRow(f"message {number} has the weight {message['weight']!r}. It must be 0 or 1.")
    if isinstance(calls, str):
        from_a_table, declared, calls = False, {}, parsed(calls)
    if calls:
        try:
            each = calls if isinstance(calls, list) else [calls]
            message["tool_calls"] = [
                tool_call(one, from_a_table and not isinstance(one, str), declared) for one in each
            ]
        except BadRow as problem:
            raise BadRow(f"message {number}: {problem}") from None
    if "reasoning" in message:
        message.setdefault("reasoning_content", message.pop("reasoning"))
    text = text_of("" if calls and content is None else content)
    if text is None:
        raise BadRow(f"message {number} has no text in 'content'.")
    return {"role": role, "content": text, **message}


def _tool(given: object, from_a_table: bool) -> Message:
    tool = _object(given, "a tool")
    function = _object(
        tool.get("function") or {key: one for key, one in tool.items() if key != "type"}, "a tool"
    )
    if not isinstance(given, str):
        function = _without_nulls(function, () if from_a_table else ("default", "const"))
    if not isinstance(function.get("name"), str):
        raise BadRow("a tool has no name.")
    if isinstance(function.get("parameters"), str):
        function["parameters"] = _object(function["parameters"], f"the parameters of {function['name']}")
    return {"type": "function", "function": {key: one for key, one in function.items() if one is not None}}


def _object(value: object, what: str) -> Message:
    value = parsed(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise BadRow(f"{what} must be an object, or one as JSON text.")
    return dict(value)


def _without_nulls(value: Any, kept: Any) -> Any:
    """At any depth, but for the keys in `kept`."""
    if isinstance(value, dict):
        return {
            key: _without_nulls(one, kept) for key, one in value.items() if one is not None or key in kept
        }
    return [_without_nulls(one, kept) for one in value] if isinstance(value, list) else value
