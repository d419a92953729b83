"""Turns conversations into token samples in which only the assistant's turns are trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from titancheck.errors import UsageError
from titancheck.sft.conversations import Conversation, refuse_rows
from titancheck.worker.sft.samples import Sample


@dataclass(frozen=True)
class Encoded:
    samples: list[Sample]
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
            samples.append(Sample(tokens[:room], trained[:room]))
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

    samples: list[Sample] = []
    for index in conversation.trained:
        prompt, answered = render(index, True), render(index + 1, False)
        if not answered.startswith(prompt):
            raise ValueError(f"message {index + 1} does not continue the template's generation prompt")
        context = tokenizer.encode(prompt, add_special_tokens=False)
        # What follows the end-of-turn token is the template's, and never generated.
        reply = tokenizer.encode(answered[len(prompt) :].rstrip(), add_special_tokens=False)
        continues = samples and context[: len(samples[-1].tokens)] == samples[-1].tokens
        earlier = list(samples.pop().trained) if continues else []
        trained = earlier + [False] * (len(context) - len(earlier)) + [True] * len(reply)
        samples.append(Sample(context + reply, trained))
    return samples
