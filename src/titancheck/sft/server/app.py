"""The HTTP side of the server."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from titancheck.sft.server.pieces import Piece, until_stop
from titancheck.sft.server.protocol import ApiError, ChatRequest, Engine, TextRequest

Asked = TypeVar("Asked", ChatRequest, TextRequest)
MOST_AT_ONCE = 32  # each holds a key-value cache; further requests wait


@dataclass
class _Reply:
    model: str
    prompt_tokens: int
    completion_tokens: int = 0
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def body(self, kind: str, choice: dict[str, Any] | None, usage: bool = False) -> dict[str, Any]:
        choices = [{"index": 0, "logprobs": None, "finish_reason": None, **choice}] if choice else []
        counts = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }
        head = {"id": self.id, "object": kind, "created": self.created, "model": self.model}
        return {**head, "choices": choices, "usage": counts if usage else None}

    def event(self, choice: dict[str, Any] | None) -> str:
        return f"data: {json.dumps(self.body('chat.completion.chunk', choice, usage=not choice))}\n\n"


class _Service:
    def __init__(self, engine: Engine, name: str, any_name: bool, max_bytes: int) -> None:
        self._engine, self._name, self._any_name, self._max_bytes = engine, name, any_name, max_bytes
        self._started = int(time.time())
        # One thread owns the model. Requests take turns token by token, so none waits for another's end.
        self._thread = ThreadPoolExecutor(1)
        self._slots = asyncio.Semaphore(MOST_AT_ONCE)

    async def health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def models(self, _: Request) -> Response:
        model = {"id": self._name, "object": "model", "created": self._started, "owned_by": "titancheck"}
        return JSONResponse({"object": "list", "data": [model]})

    async def chat(self, http: Request) -> Response:
        request = await self._read(http, ChatRequest)
        loop = asyncio.get_running_loop()
        prompt_tokens, generated = await loop.run_in_executor(self._thread, self._engine.start, request)
        reply = _Reply(self._name, prompt_tokens)
        pieces = self._generate(until_stop(generated, request.stop), reply, http)
        if request.stream:
            usage = bool(request.stream_options and request.stream_options.include_usage)
            return StreamingResponse(_events(pieces, reply, usage), media_type="text/event-stream")
        whole = [piece async for piece in pieces]
        message = {"role": "assistant", "content": "".join(piece.text for piece in whole)}
        choice = {"message": message, "finish_reason": whole[-1].finish if whole else None}
        return JSONResponse(reply.body("chat.completion", choice, usage=True))

    async def text(self, http: Request) -> Response:
        request, loop = await self._read(http, TextRequest), asyncio.get_running_loop()
        choice: dict[str, Any]
        if request.echo:
            tokens, logprobs = await loop.run_in_executor(self._thread, self._engine.score, request)
            reply = _Reply(self._name, len(tokens))
            scores = {"tokens": tokens, "token_logprobs": [None, *logprobs]}
            choice = {"text": "".join(tokens), "logprobs": scores, "finish_reason": "length"}
        else:
            prompt_tokens, generated = await loop.run_in_executor(self._thread, self._engine.start, request)
            reply = _Reply(self._name, prompt_tokens)
            whole = [
                piece async for piece in self._generate(until_stop(generated, request.stop), reply, http)
            ]
            choice = {
                "text": "".join(one.text for one in whole),
                "finish_reason": whole[-1].finish if whole else None,
            }
        return JSONResponse(reply.body("text_completion", choice, usage=True))

    async def _generate(self, pieces: Iterator[Piece], reply: _Reply, http: Request) -> AsyncIterator[Piece]:
        loop = asyncio.get_running_loop()
        async with self._slots:
            while not await http.is_disconnected():
                piece = await loop.run_in_executor(self._thread, pieces.__next__)
                reply.completion_tokens += 1
                yield piece
                if piece.finish:
                    return

    async def _read(self, http: Request, kind: type[Asked]) -> Asked:
        body = bytearray()
        async for chunk in http.stream():  # counted as it comes: Content-Length may be absent
            body += chunk
            if len(body) > self._max_bytes:
                raise ApiError(f"The request is over {self._max_bytes} bytes.", 413, code="request_too_large")
        try:
            request = kind.model_validate_json(body)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            param = ".".join(map(str, first["loc"])) or None
            raise ApiError(f"{param or 'request body'}: {first['msg']}", param=param) from None
        if not self._any_name and request.model not in (None, self._name):
            message = f"The model {request.model!r} does not exist. This server has '{self._name}'."
            raise ApiError(message, 404, "model", "model_not_found")
        request.refuse_unsupported()
        return request


async def _events(pieces: AsyncIterator[Piece], reply: _Reply, usage: bool) -> AsyncIterator[str]:
    yield reply.event({"delta": {"role": "assistant", "content": ""}})
    try:
        async for piece in pieces:
            if piece.text:
                yield reply.event({"delta": {"content": piece.text}})
            if piece.finish:
                yield reply.event({"delta": {}, "finish_reason": piece.finish})
    except Exception as error:
        # The status line has gone out; without this event a client would take half a reply for the whole.
        yield f"data: {json.dumps(_as_api_error(error).body)}\n\n"
        raise
    if usage:
        yield reply.event(None)
    yield "data: [DONE]\n\n"


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.detail, error.status_code)
    return ApiError(f"{type(error).__name__}: {error}", 500)


async def _error_response(_: Request, error: Exception) -> Response:
    answer = _as_api_error(error)
    return JSONResponse(answer.body, answer.status)


def create_app(engine: Engine, name: str, any_name: bool, max_bytes: int) -> Starlette:
    """With `any_name`, requests may call the one model whatever they like."""
    service = _Service(engine, name, any_name, max_bytes)
    return Starlette(
        routes=[
            Route("/health", service.health),
            Route("/v1/models", service.models),
            Route("/v1/chat/completions", service.chat, methods=["POST"]),
            Route("/v1/completions", service.text, methods=["POST"]),
        ],
        # A web page can point a name of its own at loopback; its Host header gives it away.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
        exception_handlers=dict.fromkeys(
            (ApiError, HTTPException, ClientDisconnect, Exception), _error_response
        ),
    )
