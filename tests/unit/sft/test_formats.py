import json

import pytest

from titancheck.sft.formats import BadRow, chat_in

ASKED, ANSWERED = {"role": "user", "content": "Add\n1 2"}, {"role": "assistant", "content": "3"}
FUNCTION = {"name": "add", "arguments": {"a": 1}}
CALLED = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": FUNCTION}]}
TOOL = {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, ANSWERED]},
        {"messages": json.dumps([ASKED, ANSWERED])},
        {"instruction": "Add", "input": "1 2", "output": 3},
        {"instruction": "Add\n1 2", "input": None, "output": "3", "history": []},
        {"conversations": [{"from": "human", "value": "Add\n1 2"}, {"from": "gpt", "value": "3"}]},
    ],
)
def test_each_form_gives_the_same_chat(row):
    assert chat_in(row, False) == ([ASKED, ANSWERED], 0, None)


@pytest.mark.parametrize(
    "turn",
    [
        CALLED,
        {**CALLED, "content": None, "name": None},
        {**CALLED, "tool_calls": json.dumps(CALLED["tool_calls"])},
        {**CALLED, "tool_calls": [json.dumps(FUNCTION)]},
        {**CALLED, "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]},
        {**CALLED, "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1, "other_tools": None}}}]},
        {"from": "function_call", "value": json.dumps(FUNCTION)},
    ],
)
@pytest.mark.parametrize("tools", [{"tools": [{"function": TOOL}]}, {"tool_defs": json.dumps([TOOL])}])
def test_each_form_gives_the_same_call_and_tools(turn, tools):
    found = chat_in({"messages": [ASKED, turn], **tools}, True)
    assert found == ([ASKED, CALLED], 0, [{"type": "function", "function": TOOL}])


def test_a_null_that_the_row_meant_is_kept():
    turn = {**CALLED, "tool_calls": [{"name": "add", "arguments": '{"a": null}'}]}
    (call,) = chat_in({"messages": [ASKED, turn]}, True)[0][1]["tool_calls"]
    assert call["function"]["arguments"] == {"a": None}


def test_arguments_that_are_no_object_name_their_message():
    turn = {**CALLED, "tool_calls": [{"name": "add", "arguments": "a=1"}]}
    with pytest.raises(BadRow, match="message 2: the arguments of add must be an object"):
        chat_in({"messages": [ASKED, turn]}, False)
