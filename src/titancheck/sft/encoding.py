"""Turns conversations into token samples in which only the assistant's turns are trained."""

import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from titancheck.errors import UsageError
from titancheck.report.clean import shorten
from titancheck.sft.conversations import Conversation, refuse_rows
from titancheck.worker.sft.samples import Sample


@dataclass(frozen=True)
class Encoded:
    samples: list[tuple[str, Sample]]  # each with its origin
    cut: list[str]  # the origins of samples that lost their end
    dropped: list[str]  # and of those with no trained token within the length
    longest: int


def encode_all(conversations: Sequence[Conversation], tokenizer: Any, seq_len: int) -> Encoded:
    samples, cut, dropped, problems, longest = [], [], [], [], 0
    room = seq_len + 1  # the last token is only ever a label
    for number, conversation in enumerate(conversations, 1):
        if number % 500 == 0:
            print(f"encoded {number} of {len(conversations)} conversations", flush=True)
        try:
            whole = encode(conversation, tokenizer)
        except (TemplateError, TypeError, ValueError) as error:
            problems.append(f"{conversation.origin}: the model's chat template cannot take it: {error}")
            continue
        for tokens, trained in whole:
            longest = max(longest, len(tokens) - 1)
            if not any(trained[1:room]):
                dropped.append(conversation.origin)
                continue
            if len(tokens) > room:
                cut.append(conversation.origin)
            samples.append((conversation.origin, Sample(tokens[:room], trained[:room])))
    refuse_rows(problems, len(conversations))
    if not samples:
        raise UsageError(
            f"no assistant turn starts within {seq_len} tokens. "
            f"Raise training.seq_len; the longest sample needs {longest}."
        )
    return Encoded(samples, cut, dropped, longest)


def encode(conversation: Conversation, tokenizer: Any) -> list[Sample]:
    """Each trained turn follows exactly the tokens that a server would give the model for it.

    Most templates make that one sample. Qwen3's removes the reasoning from earlier turns, so that a
    turn's prompt no longer continues the last one: such a turn starts a sample of its own.
    """

    def render(count: int, prompt: bool) -> str:
        return tokenizer.apply_chat_template(
            list(conversation.messages[:count]),
            tools=conversation.tools,
            tokenize=False,
            add_generation_prompt=prompt,
        )

    decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    samples: list[Sample] = []
    for index in conversation.trained:
        prompt, answered = render(index, True), render(index + 1, False)
        if not answered.startswith(prompt):
            raise ValueError(f"message {index + 1} does not continue the template's generation prompt")
        context = tokenizer.encode(prompt, add_special_tokens=False)
        # What follows the end-of-turn token is the template's, and never generated.
        reply = tokenizer.encode(answered[len(prompt) :].rstrip(), add_special_tokens=False)
        _require_whole(conversation, index, *map(decode, (context, reply)))
        continues = samples and context[: len(samples[-1].tokens)] == samples[-1].tokens
        earlier = list(samples.pop().trained) if continues else []
        trained = earlier + [False] * (len(context) - len(earlier)) + [True] * len(reply)
        samples.append(Sample(context + reply, trained))
    return samples


def marked(sample: Sample, tokenizer: Any) -> str:
    """Its text on one line, with the trained tokens between ⟦ and ⟧."""
    stretches = []
    for trained, pairs in itertools.groupby(zip(*sample, strict=True), key=lambda pair: pair[1]):
        text = shorten(tokenizer.decode([token for token, _ in pairs]), 300).replace("\n", "↵")
        stretches.append(f"⟦{text}⟧" if trained else text)
    return "".join(stretches)


def _require_whole(conversation: Conversation, index: int, context: str, reply: str) -> None:
    """A template passes over what it does not know, without a word."""
    turn, context, reply = conversation.messages[index], _squeezed(context), _squeezed(reply)
    wanted = [("text", turn["content"]), ("reasoning", turn.get("reasoning_content"))]
    for function in (call["function"] for call in turn.get("tool_calls", ())):
        wanted += [
            (f"call of {function['name']}", one)
            for one in (function["name"], *_leaves(function["arguments"]))
        ]
    for what, value in wanted:
        if value not in (None, "") and not _holds(reply, value):
            lost = f"{shorten(repr(value), 60)} is not among the trained tokens"
            raise ValueError(f"it drops the {what} in message {index + 1}: {lost}")
    for name in (tool["function"]["name"] for tool in conversation.tools or ()):
        if not _holds(context, name):
            raise ValueError(f"it drops the tool {name}, which the prompt should show")
    for number, message in enumerate(conversation.messages[:index], 1):
        # A template may well shorten the assistant's earlier turns, as a server would.
        if message["role"] != "assistant" and not _holds(context, message["content"]):
            raise ValueError(f"it drops message {number}, whose role is '{message['role']}'")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _holds(text: str, value: Any) -> bool:
    as_json = (json.dumps(value, ensure_ascii=only, default=str) for only in (False, True))
    forms = [str(value), *(one.removeprefix('"').removesuffix('"') for one in as_json)]
    return any(_squeezed(form) in text for form in forms)


def _squeezed(text: str) -> str:
    """Templates move white space and the tags of reasoning, and tokenizers compose characters."""
    return re.sub(r"\s+|</?think>", "", unicodedata.normalize("NFKC", text))
