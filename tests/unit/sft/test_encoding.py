import pytest

from titancheck.errors import UsageError
from titancheck.sft.conversations import Conversation
from titancheck.sft.encoding import encode, encode_all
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
    assert shown(encoded.samples) == ["u:q$\na:XYZ#", "u:q$\na:WXYZ"]
    assert (encoded.cut, encoded.dropped, encoded.longest) == (["d:2"], ["d:3"], 27)
    counts = dict.fromkeys(["conversations", "tokens", "trained_tokens", "parameters", "untied"], 0)
    verdict = describe({**counts, **vars(encoded), "samples": 2}, 10)
    assert "1 cut and 1 dropped" in verdict.detail
    assert "needs 27" in verdict.notes[0]


def test_nothing_fits():
    with pytest.raises(UsageError, match=r"Raise training\.seq_len; the longest sample needs 8"):
        encode_all([chat("q", "x")], Characters(), seq_len=3)


def test_a_row_that_the_template_cannot_take_is_named():
    with pytest.raises(UsageError, match=r"d:1: .* message 2 does not continue"):
        encode_all([chat("q", "x")], Characters(opening="a:think"), seq_len=99)
