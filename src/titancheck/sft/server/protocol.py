"""What a chat request may hold, and what an engine must offer to answer it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, field_validator

from titancheck.sft.conversations import text_of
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

    @field_validator("content", mode="before")
    @classmethod
    def _text(cls, content: object) -> str:
        text = "" if content is None else text_of(content)
        if text is None:
            raise ValueError("only text is supported")
        return text


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str | None = None
    messages: list[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[Annotated[str, Field(min_length=1, max_length=1000)]] = Field([], max_length=16)
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    def refuse_unsupported(self) -> None:
        """Options that would change the answer are refused; other unknown ones are ignored."""
        neutral: dict[str, Any] = {"n": 1, "response_format": {"type": "text"}, "repetition_penalty": 1}
        names = ("tools", "functions", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty")
        for name in (*neutral, *names):
            value = (self.model_extra or {}).get(name)
            if value is not None and (value != neutral[name] if name in neutral else value):
                raise ApiError(
                    f"This server does not support '{name}'.", param=name, code="unsupported_parameter"
                )


class Engine(Protocol):
    def start(self, request: ChatRequest) -> tuple[int, Iterator[Piece]]:
        """The number of prompt tokens, and a piece for each token generated."""
