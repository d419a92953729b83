"""What a chat request may hold, and what an engine must offer to answer it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, field_validator

from titancheck.sft.formats import BadRow, text_of, tool_call
from titancheck.sft.server.pieces import Piece


class ApiError(Exception):
    """Becomes OpenAI's error object."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None  # of earlier turns, which belong in the prompt
    tool_call_id: str | None = None

    @field_validator("tool_calls")
    @classmethod
    def _calls(cls, calls: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        try:
            return list(map(tool_call, calls or ())) or None
        except BadRow as problem:
            raise ValueError(str(problem)) from None

    @field_validator("content", mode="before")
    @classmethod
    def _text(cls, content: object) -> str:
        text = "" if content is None else text_of(content)
        if text is None:
            raise ValueError("only text is supported")
        return text


class StreamOptions(BaseModel):
    include_usage: bool = False


class Request(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[Annotated[str, Field(min_length=1, max_length=1000)]] = Field([], max_length=16)

    @field_validator("stop", mode="before")
    @classmethod
    def _list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    def refuse_unsupported(self) -> None:
        """Options that would change the answer are refused; other unknown ones are ignored."""
        neutral: dict[str, Any] = {"n": 1, "response_format": {"type": "text"}, "repetition_penalty": 1}
        names: tuple[str, ...] = (
            "tools",
            "functions",
            "logprobs",
            "logit_bias",
            "frequency_penalty",
            "presence_penalty",
        )
        names += ("stream", "suffix")  # a request that takes one of these declares it
        for name in (*neutral, *names):
            value = (self.model_extra or {}).get(name)
            if value is not None and (value != neutral[name] if name in neutral else value):
                raise ApiError(
                    f"This server does not support '{name}'.", param=name, code="unsupported_parameter"
                )


class ChatRequest(Request):
    messages: list[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class TextRequest(Request):
    """It continues a prompt, or with `echo`, `logprobs` and no tokens to generate, scores it."""

    prompt: Annotated[str, Field(min_length=1)] | Annotated[list[int], Field(min_length=1)]
    max_tokens: int | None = Field(16, ge=0)
    echo: bool | None = None
    logprobs: Literal[0] | None = None

    def refuse_unsupported(self) -> None:
        super().refuse_unsupported()
        if len({bool(self.echo), self.logprobs is not None, self.max_tokens == 0}) > 1:
            message = "This server takes echo=true, logprobs=0 and max_tokens=0 only together."
            raise ApiError(message, param="echo", code="unsupported_parameter")


class Engine(Protocol):
    def start(self, request: ChatRequest | TextRequest) -> tuple[int, Iterator[Piece]]:
        """The number of prompt tokens, and a piece for each token generated."""

    def score(self, request: TextRequest) -> tuple[list[str], list[float]]:
        """The prompt's tokens, and the log-probability of each but the first."""
