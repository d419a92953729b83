import base64
import html
import json
import shlex
import subprocess
import sys
from urllib.parse import quote_plus

import pytest

from titancheck.runner.scrubbing import scrub
from titancheck.worker import logfile

SECRET = """s3cr3t "quoted" 'é' <&> /+\\tail"""
FORMS = [
    *(str, repr, json.dumps, quote_plus, html.escape, shlex.quote),
    lambda text: json.dumps(repr(text)),
    lambda text: repr(text.encode()),
]


@pytest.fixture
def logged(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)

    def write(text):
        subprocess.run(
            [sys.executable, "-I", "-S", logfile.__file__, tmp_path / "log"], input=text.encode(), check=True
        )
        return (tmp_path / "log").read_text()

    return write


def test_a_secret_is_masked_in_every_escaping(logged):
    text = logged("".join(f"key {form(SECRET)}.\n" for form in FORMS))
    assert "s3cr3t" not in text and "tail" not in text and text.count("***") == len(FORMS)


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_masked_in_a_header(logged, user):
    assert len(logged(base64.b64encode(f"{user}:{SECRET}".encode()).decode())) < 16


@pytest.mark.parametrize("between", ["\n", ""], ids=["lines", "one line"])
def test_a_flood_keeps_its_start_and_end_and_no_half_of_a_secret(logged, between):
    text = logged(f"first\n{f'{SECRET} and some more words{between}' * 300_000}last")
    assert text.startswith("first\n") and text.endswith("last") and "left out here" in text
    assert len(text) < logfile.HEAD_BYTES + 2 * logfile.TAIL_BYTES
    assert "s3cr3t" not in text and "tail" not in text


def test_ordinary_output_is_kept_as_it_is(logged):
    assert logged("step 1\n精度\nno end") == "step 1\n精度\nno end"


def test_the_trainers_own_text_files_are_masked_and_its_tensors_left(tmp_path, logged):
    (tmp_path / "config.json").write_text(json.dumps({"key": SECRET}))
    (tmp_path / "weights").write_bytes(tensor := b"\0\1hf_" + b"a" * 40)
    scrub(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()) == {"key": "***"}
    assert (tmp_path / "weights").read_bytes() == tensor
