"""Generates replies with transformers, a token at a time."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer

from titancheck.errors import UsageError
from titancheck.sft.server.pieces import Piece
from titancheck.sft.server.protocol import ApiError, ChatRequest, Request, TextRequest


def load_chat_model(folder: Path, dtype: Any) -> tuple[Any, Any]:
    """The model and its tokenizer. No code from the folder is run."""
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, **options)
        if not tokenizer.chat_template:
            raise UsageError(
                f"{folder} has no chat template. Add chat_template.jinja, or use an instruct model."
            )
        model, loading = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"transformers cannot load {folder}: {cause} Check that the folder is whole."
        ) from None
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        raise UsageError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}. Export it again.")
    return model.eval(), tokenizer


class TransformersEngine:
    def __init__(self, folder: Path, device: str) -> None:
        self._device = _device(device)
        model, self._tokenizer = load_chat_model(
            folder, torch.float32 if self._device.type == "cpu" else "auto"
        )
        self._model = model.to(self._device)
        if self._device.type == "cpu" and model.num_parameters() < 10_000_000:
            torch.set_num_threads(1)  # threads would spend longer meeting than computing
        self._context = getattr(model.config, "max_position_embeddings", self._tokenizer.model_max_length)
        ends = model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def start(self, request: ChatRequest | TextRequest) -> tuple[int, Iterator[Piece]]:
        prompt = self._prompt(request, room=1)
        most = getattr(request, "max_completion_tokens", None) or request.max_tokens or self._context
        return len(prompt), self._generate(prompt, min(most, self._context - len(prompt)), request)

    @torch.inference_mode()
    def score(self, request: TextRequest) -> tuple[list[str], list[float]]:
        prompt = self._prompt(request, room=0)
        tokens = torch.tensor(prompt, device=self._device)
        logits = _finite(self._model(input_ids=tokens[None], use_cache=False).logits[0, :-1].float())
        losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
        return [self._tokenizer.decode([token]) for token in prompt], (-losses).tolist()

    def _prompt(self, request: ChatRequest | TextRequest, room: int) -> list[int]:
        if isinstance(request, ChatRequest):
            param, messages = "messages", [one.model_dump(exclude_none=True) for one in request.messages]
            try:
                text = self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True
                )
            except TemplateError as error:
                raise ApiError(f"The chat template refuses these messages: {error}", param=param) from None
            prompt = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        else:
            param, given = "prompt", request.prompt
            prompt = self._tokenizer.encode(given, verbose=False) if isinstance(given, str) else given
        if not (prompt and 0 <= min(prompt) <= max(prompt) < self._model.config.vocab_size):
            raise ApiError("The prompt has no token, or one that the model lacks.", param=param)
        if len(prompt) + room > self._context:
            # Clients know an overlong prompt by these first words.
            message = (
                f"This model's maximum context length is {self._context} tokens, not {len(prompt) + room}."
            )
            raise ApiError(message, param=param, code="context_length_exceeded")
        return prompt

    def _generate(self, prompt: list[int], limit: int, request: Request) -> Iterator[Piece]:
        # A generator of its own keeps a seeded reply the same whatever else is being served.
        chance = torch.Generator().manual_seed(
            random.getrandbits(63) if request.seed is None else request.seed
        )
        cache, feed, reply, sent = None, prompt, list[int](), 0
        while True:
            with torch.inference_mode():
                tokens = torch.tensor([feed], device=self._device)
                output = self._model(
                    input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1
                )
                token = _sample(_finite(output.logits[0, -1].float().cpu()), request, chance)
            cache, feed = output.past_key_values, [token]
            if token not in self._ends:
                reply.append(token)
            finish = "stop" if token in self._ends else "length" if len(reply) == limit else None
            text = self._tokenizer.decode(reply, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            if not finish:
                text = text.rstrip("\ufffd")  # the rest of that character may be in the next token
            yield Piece(text[sent:], finish)
            if finish:
                return
            sent = max(sent, len(text))


def _finite(logits: torch.Tensor) -> torch.Tensor:
    if logits.isnan().any():
        raise ApiError("The model's logits are NaN: its weights are broken.", 500)
    return logits


def _sample(logits: torch.Tensor, request: Request, chance: torch.Generator) -> int:
    temperature = 1.0 if request.temperature is None else request.temperature
    if temperature < 1e-5:
        return int(logits.argmax())
    odds = torch.softmax(logits / temperature, -1)
    top_k, top_p = max(request.top_k or 0, 0), 1.0 if request.top_p is None else request.top_p
    if not top_k and top_p == 1:
        return int(torch.multinomial(odds, 1, generator=chance))
    odds, tokens = odds.topk(min(top_k or len(odds), len(odds)))
    odds[odds.cumsum(0) - odds > top_p * odds.sum()] = 0
    return int(tokens[torch.multinomial(odds, 1, generator=chance)])


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"cannot use the device '{name}': {cause}. Try --device cpu.") from None
