"""`titancheck serve` on a tiny model with random weights, through the real openai client and vf-eval."""

import json
import re
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest

from titancheck.sft.serving import own_command, serving

HELLO = [{"role": "user", "content": "Hello"}]
# Without the end-of-turn token, a reply runs to its limit.
MAKE_MODEL = """
import sys
from titancheck import cli
from titancheck.sft.tiny import tiny_model, tiny_tokenizer
tokenizer = tiny_tokenizer(["Hello there, and some more words to merge"])
model = tiny_model(tokenizer, 0)
model.lm_head.weight.data *= 20
model.lm_head.weight.data[tokenizer.eos_token_id] = 0
model.save_pretrained(sys.argv[2])
tokenizer.save_pretrained(sys.argv[2])
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    command = [sys.executable, "-c", MAKE_MODEL, "serve", "{model}", "--port={port}", "--device=cpu"]
    command.append("--max-request-bytes=50000")
    with serving(command, {}, folder / "tiny", folder / "log", 300, threading.Event()) as running:
        yield running


@pytest.fixture
def client(server):
    transport = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=server.url, api_key="none", max_retries=0, http_client=transport) as opened:
        yield opened


@pytest.fixture
def chat(client):
    defaults = {"model": "tiny", "messages": HELLO, "max_tokens": 30, "seed": 1}
    return lambda **options: client.chat.completions.create(**defaults | options)


def text(reply):
    return reply.choices[0].message.content


def test_health_and_models(client, server):
    assert client.get(server.url.replace("/v1", "/health"), cast_to=object) == {"status": "ok"}
    assert [model.id for model in client.models.list()] == ["tiny"]


def test_it_listens_on_loopback_only(server):
    sockets = [
        link for child in psutil.Process().children(recursive=True) for link in child.net_connections()
    ]
    assert {link.laddr.ip for link in sockets if link.laddr.port == server.port} == {"127.0.0.1"}


def test_usage_and_the_length_limit(chat):
    reply = chat(max_tokens=5)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 5)
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 5 > 5


def test_sampling_options(chat):
    assert text(chat()) == text(chat()) != text(chat(seed=2))
    greedy = text(chat(temperature=0))
    assert greedy == text(chat(seed=2, top_p=0)) == text(chat(seed=3, extra_body={"top_k": 1}))


def test_a_tokens_probability_depends_on_the_tokens_before_it_alone(server):
    short, long = server.log_probabilities([5, 6, 7]), server.log_probabilities([5, 6, 7, 8])
    assert (len(long), long[:2]) == (3, pytest.approx(short, abs=1e-4))
    assert server.log_probabilities([9, 6, 7])[1] != pytest.approx(short[1], abs=1e-4)


def test_a_stream_adds_up_to_the_reply(chat):
    *chunks, last = chat(stream=True, stream_options={"include_usage": True})
    whole = chat()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text(whole)
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", whole.usage)


def test_stop_strings(chat):
    whole = text(chat())
    stop = whole[10:14]
    stopped = chat(stop=stop)
    assert (text(stopped), stopped.choices[0].finish_reason) == (whole.partition(stop)[0], "stop")
    streamed = chat(stop=["never said", stop], stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in streamed) == text(stopped)


def test_concurrent_requests_do_not_disturb_each_other(chat):
    alone = [text(chat(seed=seed, max_tokens=10)) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda seed: text(chat(seed=seed, max_tokens=10)), range(6))) == alone


def test_a_short_request_overtakes_a_long_one(chat):
    with ThreadPoolExecutor(1) as pool:
        stream = chat(stream=True, max_tokens=400)
        next(stream), next(stream)
        long = pool.submit(list, stream)
        chat(max_tokens=1)
        assert not long.done()


@pytest.mark.parametrize(
    ("options", "status", "param", "code"),
    [
        ({"messages": []}, 400, "messages", None),
        ({"messages": [{"role": "robot", "content": "x"}]}, 400, "messages.0.role", None),
        ({"temperature": -1}, 400, "temperature", None),
        ({"n": 2}, 400, "n", "unsupported_parameter"),
        ({"messages": HELLO * 500, "stream": True}, 400, "messages", "context_length_exceeded"),
        ({"messages": HELLO * 2000}, 413, None, "request_too_large"),
    ],
)
def test_errors_look_like_openais(chat, options, status, param, code):
    with pytest.raises(openai.APIStatusError) as caught:
        chat(**options)
    error = caught.value
    assert (error.status_code, error.param, error.code, error.type) == (
        status,
        param,
        code,
        "invalid_request_error",
    )


def test_an_unknown_path_and_a_body_that_is_no_object(client):
    with pytest.raises(openai.NotFoundError) as caught:
        client.embeddings.create(model="tiny", input="x")
    assert caught.value.type == "invalid_request_error"
    with pytest.raises(openai.BadRequestError, match="request body"):
        client.post("/chat/completions", body=[1], cast_to=object)


def test_a_taken_port_is_a_usage_error(server):
    words = [word.format(model=server.log.with_name("tiny"), port=server.port) for word in own_command("cpu")]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 4
    assert "Choose another --port" in done.stderr


def test_the_vf_eval_command_of_the_docs(server, tmp_path):
    docs = (Path(__file__).parents[3] / "docs" / "sft.md").read_text(encoding="utf-8")
    program, *words = (
        re.search(r"^vf-eval .*", docs, re.MULTILINE)[0].replace(":8000", f":{server.port}").split()
    )
    quick = ["--max-tokens", "4", "--disable-env-server"]
    subprocess.run([Path(sysconfig.get_path("scripts"), program), *words, *quick], cwd=tmp_path, check=True)
    (saved,) = tmp_path.rglob("metadata.json")
    metadata = json.loads(saved.read_text())
    assert (metadata["avg_error"], metadata["avg_reward"]) == (0, pytest.approx(0.04))
