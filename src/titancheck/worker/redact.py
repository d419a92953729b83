"""Keeps secrets out of all that titancheck writes. It imports nothing of ours: logfile.py runs it by path."""

import base64
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, quote_plus

MASK = "***"
SHORTEST = 6  # a shorter value, such as "test" or "1", is masked only next to its variable's name

_SECRET_WORD = re.compile(
    r"\w*(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|SECRET|PRIVATE)KEY)\d*"
    r"|KEYS?|PASS|PWD|AUTH|AUTHORIZATION|COOKIE|PAT|JWT|WEBHOOK|DSN|AK|SK"
)
# HF_TOKEN_PATH says where a secret is, and EOS_TOKEN is a word of a language model.
_POINTS_ELSEWHERE = {"FILE", "PATH", "DIR", "SOCK", "VAR", "NAME", "TYPE"}
_NOT_A_CREDENTIAL = re.compile(
    r"(^|_)((BOS|EOS|PAD|UNK|SEP|MASK|MAX|PER)_TOKEN|(CACHE|PUBLIC|SORT)_KEY)(_|$)"
)
_PLAIN_VALUE = re.compile(
    r"true|false|yes|no|on|off|none|null|empty|enabled?|disabled?|\d{1,5}", re.IGNORECASE
)

# Each pattern starts with a literal, and has bounded repeats, so that a huge line costs linear time.
_URL_CREDENTIALS = re.compile(r"://(?!git@|\*\*\*@)[^\s/?#\"'<>]{1,2000}@")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]{0,24}(?:token|password|secret|signature|api_?key)=)[^\s&\"'<>]+", re.IGNORECASE
)
_BEARER = re.compile(r"(Bearer )[\w.~+/=-]{16,}")
_ISSUED_TOKEN = re.compile(
    r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|sk-[\w-]{32,})"
)


_remembered: dict[tuple[str, str], None] = {}


def remember(env: Mapping[str, str]) -> None:
    """Mask the secrets among these variables too, though this process does not have them."""
    _remembered.update(dict.fromkeys(item for item in env.items() if _named_secret(*item)))


def is_secret(name: str, value: str = "") -> bool:
    """Whether an environment variable looks like a secret, by its name or by its value."""
    return _named_secret(name, value) or _mask_patterns(value) != value


def redact(text: str, env: Mapping[str, str] | None = None) -> str:
    """`text` without the values of secret variables, credentials in URLs, or well-known kinds of token."""
    return redactor(env)(text)


def redactor(env: Mapping[str, str] | None = None) -> Callable[[str], str]:
    """`redact` for many texts: the same function for as long as the secrets stay the same."""
    # Not items(): pytest sets and removes a variable while cases run in threads.
    given = [(name, os.environ.get(name, "")) for name in os.environ] if env is None else env.items()
    return _redactor(
        (*(item for item in given if _named_secret(*item)), *(_remembered if env is None else ()))
    )


@functools.lru_cache(maxsize=4)
def _redactor(secrets: tuple[tuple[str, str], ...]) -> Callable[[str], str]:
    masks = {}
    for name, value in secrets:
        if value.strip():
            masks[f"{name}={value}"] = f"{name}={MASK}"
            for part in (value, *map(str.strip, value.splitlines())):  # a log is masked line by line
                masks.update({form: MASK for form in _forms(part) if len(part) >= SHORTEST})
    longest_first = sorted(masks.items(), key=lambda pair: -len(pair[0]))

    def apply(text: str) -> str:
        for secret, mask in longest_first:
            text = text.replace(secret, mask)
        return _mask_patterns(text)

    return apply


def _forms(secret: str) -> Iterator[str]:
    """As a program may print it: quoted once or twice, in a URL, in markup, or in a header."""
    raw = secret.encode("utf-8", "surrogateescape")
    markup = secret.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    once = [
        *(secret, repr(raw)[2:-1], raw.hex(), quote(raw), quote(raw, safe=""), quote_plus(raw)),
        *(secret.replace("'", shell) for shell in ("'\"'\"'", "'\\''")),
        *(markup, markup.replace('"', "&quot;"), markup.replace('"', "&quot;").replace("'", "&#x27;")),
        *(secret.replace("/", "\\/"), *_quoted(secret)),
    ]
    for form in once:
        yield from (form, *_quoted(form))
    for before, shared in ((0, 0), (1, 2), (2, 3)):  # the letters at each end depend on what surrounds it
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            middle = encode(b"-" * before + raw).decode().rstrip("=")[shared:-1]
            if len(middle) >= 8:
                yield middle


def _quoted(text: str) -> list[str]:
    return [
        repr(text)[1:-1],
        repr(f'"{text}')[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    ]


@functools.lru_cache(maxsize=1024)
def _named_secret(name: str, value: str) -> bool:
    words = re.findall(r"[A-Z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if name == "PWD" or not words or words[-1] in _POINTS_ELSEWHERE or _PLAIN_VALUE.fullmatch(value):
        return False
    return not _NOT_A_CREDENTIAL.search("_".join(words)) and any(map(_SECRET_WORD.fullmatch, words))


def _mask_patterns(text: str) -> str:
    if "://" in text:
        text = _URL_PARAMETER.sub(rf"\1{MASK}", _URL_CREDENTIALS.sub(f"://{MASK}@", text))
    if "Bearer " in text:
        text = _BEARER.sub(rf"\1{MASK}", text)
    return _ISSUED_TOKEN.sub(MASK, text) if len(text) > 25 else text
