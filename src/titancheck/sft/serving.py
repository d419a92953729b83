"""Starts a chat server for a model folder, ours or the user's, and sees that it answers."""

import contextlib
import http.client
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from titancheck.checks.verdict import Verdict
from titancheck.launch.ports import reserve_ports
from titancheck.launch.supervisor import Supervised
from titancheck.sft.processes import StageFailed, ending, running

T = TypeVar("T")
HOST = "127.0.0.1"
_BAD_ANSWER = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class Server:
    process: Supervised
    port: int
    model: str  # its own name for it
    log: Path
    timeout: float

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    def reply(self, text: str) -> str:
        request = {"messages": [{"role": "user", "content": text}], "max_tokens": 8}
        return self._choice("chat/completions", request, lambda choice: choice["message"]["content"])

    def continuation(self, tokens: list[int], most: int) -> str:
        return self._choice(
            "completions", {"prompt": tokens, "max_tokens": most}, lambda choice: choice["text"]
        )

    def log_probabilities(self, tokens: list[int]) -> list[float]:
        """Of each token but the first."""

        def read(choice: Any) -> list[float]:
            found = choice["logprobs"]["token_logprobs"]
            return [float(found[at]) for at in range(1, len(tokens))]

        return self._choice(
            "completions", {"prompt": tokens, "max_tokens": 0, "echo": True, "logprobs": 0}, read
        )

    def _choice(self, path: str, request: dict[str, Any], read: Callable[[Any], T]) -> T:
        try:
            body = {"model": self.model, "temperature": 0, **request}
            return read(_ask(self.port, f"/v1/{path}", body, self.timeout)["choices"][0])
        except _BAD_ANSWER as error:
            raise StageFailed(
                f"the server does not answer a request to /v1/{path}: {error!r}", self.log
            ) from None


Serving = contextlib.AbstractContextManager[Server]


def own_command(device: str) -> tuple[str, ...]:
    return sys.executable, "-P", "-m", "titancheck", "serve", "{model}", "--port={port}", f"--device={device}"


@contextlib.contextmanager
def serving(
    command: Sequence[str],
    env: Mapping[str, str],
    model: Path,
    log: Path,
    timeout: float,
    cancel: threading.Event,
) -> Iterator[Server]:
    with reserve_ports() as (port,):
        words = [word.replace("{port}", str(port)).replace("{model}", str(model)) for word in command]
        with running(words, log, env, cancel) as process:
            yield Server(process, port, _await_model(process, port, log, timeout), log, timeout)


def check_replies(server: Server) -> Verdict:
    detail = f"it lists '{server.model}', and answers \"Hello\" with {server.reply('Hello')!r}"
    return Verdict("replies", "passed", detail)


def _await_model(process: Supervised, port: int, log: Path, timeout: float) -> str:
    deadline, last = time.monotonic() + timeout, ""
    while (code := process.wait(0.1)) is None and (left := deadline - time.monotonic()) > 0:
        try:
            return str(_ask(port, "/v1/models", None, left)["data"][0]["id"])
        except _BAD_ANSWER as error:
            last = f"; the last try gave {error!r}"
    if code is None:
        raise StageFailed(f"the server listed no model in {timeout:g} s (--timeout){last}", log)
    raise StageFailed(f"the server {ending(code, timeout)} before it was ready", log)


def _ask(port: int, path: str, body: object, timeout: float) -> Any:
    # http.client, because it follows no proxy setting and no redirect.
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=timeout)) as connection:
        text = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, text, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"HTTP {response.status}: {response.read(300).decode(errors='replace')}")
        return json.load(response)
