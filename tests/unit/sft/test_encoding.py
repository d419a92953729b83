import pytest

from titancheck.errors import UsageError
from titancheck.sft.conversations import Conversation
from titancheck.sft.encoding import encode, encode_all, marked
from titancheck.sft.preparation import describe


class Characters:
    """A token a character. With `forgets`, it drops the reasoning of earlier turns, as Qwen3 does."""

    def __init__(self, forgets=False, opening="a:"):
        self.forgets, self.opening = forgets, opening

    def apply_chat_template(self, messages, tools, tokenize, add_generation_prompt):
        text = ""
        for number, message in enumerate(messages, 1):
            forget = self.forgets and number < len(messages)
            content = message["content"].split("|")[-1] if forget else message["content"]
            text += f"{message['role'][0]}:{content}$\n"
        return text + self.opening * add_generation_prompt

    def encode(self, text, add_special_tokens):
        return list(text.encode())

    def decode(self, tokens, clean_up_tokenization_spaces=False):
        return bytes(tokens).decode()


def chat(*texts, origin="d:1", trained=None):
    messages = tuple({"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts))
    return Conversation(origin, messages, trained or tuple(range(1, len(texts), 2)))


def shown(samples):
    """Trained characters in upper case, and the trained end of a turn as #."""
    return [
        "".join(chr(t).upper().replace("$", "#") if on else chr(t) for t, on in zip(*sample, strict=True))
        for sample in samples
    ]


def test_only_replies_and_their_ends_are_trained():
    assert shown(encode(chat("q", "x", "r", "y", "bye"), Characters())) == ["u:q$\na:X#\nu:r$\na:Y#"]


def test_a_turn_left_out_stays_as_context():
    assert shown(encode(chat("q", "x", "r", "y", trained=(3,)), Characters())) == ["u:q$\na:x$\nu:r$\na:Y#"]


def test_a_template_that_rewrites_history_gives_a_sample_a_turn():
    samples = encode(chat("q", "hm|x", "r", "so|y"), Characters(forgets=True))
    assert shown(samples) == ["u:q$\na:HM|X#", "u:q$\na:x$\nu:r$\na:SO|Y#"]


def test_what_does_not_fit_is_counted():
    rows = [chat("q", "xyz"), chat("q", "wxyz", origin="d:2"), chat("q" * 20, "x", origin="d:3")]
    encoded = encode_all(rows, Characters(), seq_len=10)
    assert shown(sample for _, sample in encoded.samples) == ["u:q$\na:XYZ#", "u:q$\na:WXYZ"]
    assert (encoded.cut, encoded.dropped, encoded.longest) == (["d:2"], ["d:3"], 27)
    counts = dict.fromkeys(["conversations", "tokens", "trained_tokens", "parameters"], 0)
    verdict = describe({**counts, **vars(encoded), "samples": 2, "held_out": [], "marked": ""}, 10)
    assert "1 cut and 1 dropped" in verdict.detail
    assert "needs 27" in " ".join(verdict.notes)


def test_nothing_fits():
    with pytest.raises(UsageError, match=r"Raise training\.seq_len; the longest sample needs 8"):
        encode_all([chat("q", "x")], Characters(), seq_len=3)


def test_a_row_that_the_template_cannot_take_is_named():
    with pytest.raises(UsageError, match=r"d:1: .* message 2 does not continue"):
        encode_all([chat("q", "x")], Characters(opening="a:think"), seq_len=99)


CALL = {"type": "function", "function": {"name": "spell", "arguments": {"word": "cat"}}}


@pytest.mark.parametrize(
    ("added", "tools", "lost"),
    [
        ({"tool_calls": [CALL]}, None, "the call of spell in message 2"),
        ({"reasoning_content": "hm"}, None, "the reasoning in message 2"),
        ({}, [CALL], "the tool spell"),
    ],
)
def test_a_row_of_which_the_template_drops_a_part_is_refused_by_number(added, tools, lost):
    asked, answered = chat("q", "x").messages
    row = Conversation("d:7", (asked, answered | added), (1,), tools=tools)
    with pytest.raises(UsageError, match=f"d:7: .* drops {lost}"):
        encode_all([row], Characters(), seq_len=99)


def test_the_shown_sample_marks_its_trained_tokens():
    (sample,) = encode(chat("q", "x"), Characters())
    assert marked(sample, Characters()) == "u:q$↵a:⟦x$⟧"
