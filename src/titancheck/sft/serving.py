"""Starts a chat server for a model folder, ours or the user's, and sees that it answers."""

import contextlib
import http.client
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from titancheck.checks.verdict import Verdict
from titancheck.launch.ports import reserve_ports
from titancheck.launch.supervisor import Supervised
from titancheck.sft.failure import StageFailed, ending

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    process: Supervised
    port: int
    model: str  # its own name for it
    log: Path

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/v1"


def own_command(device: str) -> tuple[str, ...]:
    return sys.executable, "-P", "-m", "titancheck", "serve", "{model}", "--port={port}", f"--device={device}"


@contextlib.contextmanager
def serving(
    command: Sequence[str], env: Mapping[str, str], model: Path, log: Path, timeout: float
) -> Iterator[Server]:
    with reserve_ports() as ports:
        words = [word.replace("{port}", str(ports[0])).replace("{model}", str(model)) for word in command]
        with Supervised(words, log, env) as process:
            yield Server(process, ports[0], _await_model(process, ports[0], log, timeout), log)


def check_replies(server: Server, timeout: float) -> Verdict:
    messages = [{"role": "user", "content": "Hello"}]
    request = {"model": server.model, "messages": messages, "max_tokens": 8, "temperature": 0}
    try:
        answer = _ask(server.port, "/v1/chat/completions", request, timeout)
        reply = answer["choices"][0]["message"]["content"]
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
        raise StageFailed(f"the server does not answer a chat request: {error!r}", server.log) from None
    return Verdict("replies", "passed", f"it lists '{server.model}', and answers \"Hello\" with {reply!r}")


def _await_model(process: Supervised, port: int, log: Path, timeout: float) -> str:
    deadline, last = time.monotonic() + timeout, ""
    while (code := process.wait(0.1)) is None and (left := deadline - time.monotonic()) > 0:
        try:
            return str(_ask(port, "/v1/models", None, left)["data"][0]["id"])
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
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
