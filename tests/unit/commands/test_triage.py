import gzip
import io
import json
from pathlib import Path

import pytest

from titancheck.cli import main

OOM = "[rank1]: RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: '/runs/{}/checkpoint/step-9/.metadata'\n"
JUNIT = """<?xml version="1.0" encoding="{}"?><testsuites><testsuite>
<testcase classname="m" name="passes"><system-out>KeyError: 'expected'</system-out></testcase>
<testcase classname="m" name="vague"><failure message="wrong colour"/></testcase>
<testcase classname="m" name="imports"><error message="collection failure">a.py:1: in &lt;module&gt;
E   ModuleNotFoundError: No module named 'scipy'</error></testcase>
</testsuite></testsuites>"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def triage(capsys):
    def run(*arguments):
        assert main(["triage", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_a_folder_gives_an_object_for_each_log(triage):
    Path("logs/sub").mkdir(parents=True)
    Path("logs/a.log").write_text(OOM)
    Path("logs/ok.out").write_text("Training completed\n")
    Path("logs/sub/b.log.gz").write_bytes(gzip.compress(OOM.replace("2.00", "3.5").encode()))
    Path("logs/model.py").write_text(OOM)
    found = triage("logs")
    assert [(each["file"], each["class"], each["rank"], each["group"]) for each in found] == [
        ("logs/a.log", "out_of_memory", 1, 1),
        ("logs/ok.out", "none", None, None),
        ("logs/sub/b.log.gz", "out_of_memory", 1, 1),
    ]
    assert {"cause", "advice", "transient"} <= found[0].keys()


def test_text_shows_a_shared_cause_once(capsys):
    Path("a.log").write_text(OOM)
    Path("b.log").write_text(OOM)
    assert main(["triage", "--exit-code", "a.log", "b.log"]) == 1
    output = capsys.readouterr().out
    assert output.startswith("FAILED a.log:1 · out_of_memory · rank 1\n")
    assert output.count("CUDA out of memory") == 1
    assert "same cause: b.log" in output


@pytest.mark.parametrize("arguments", [["-"], []])
def test_standard_input(triage, monkeypatch, arguments):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(OOM.encode()))))
    assert [(each["file"], each["class"]) for each in triage(*arguments)] == [("-", "out_of_memory")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_junit(triage, encoding):
    Path("junit.xml").write_text(JUNIT.format(encoding), encoding=encoding)
    [found] = triage("junit.xml")
    assert found["class"] == "dependency"
    assert [(test["name"], test["cause"]) for test in found["tests"]] == [
        ("m::vague", "wrong colour"),
        ("m::imports", "ModuleNotFoundError: No module named 'scipy'"),
    ]


@pytest.mark.parametrize(
    ("text", "kind"), [("<testsuite><testcase/></testsuite>", "none"), ("<testsuite>", "unknown")]
)
def test_junit_is_healthy_only_when_whole(triage, text, kind):
    Path("junit.xml").write_text(text)
    assert triage("junit.xml")[0]["class"] == kind


def test_a_missing_checkpoint_is_traced_to_the_step_that_failed(triage):
    Path("pretrain.log").write_text(f"+ torchrun train.py --job.dump_folder /runs/pretrain\n{OOM}")
    Path("sft.log").write_text(
        "+ torchrun train.py --job.dump_folder /runs/sft\n" + MISSING.format("pretrain")
    )
    Path("lora.log").write_text(MISSING.format("sft"))
    Path("typo.log").write_text(MISSING.format("pretrian"))
    Path("typo2.log").write_text(MISSING.format("pretrian"))
    assert {each["file"]: each["follows"] for each in triage(".")} == {
        "pretrain.log": None,
        "sft.log": "pretrain.log",
        "lora.log": "sft.log",
        "typo.log": None,
        "typo2.log": None,
    }


def test_signatures_come_from_the_projects_settings(triage):
    Path("pyproject.toml").write_text("[tool.titancheck]\nsignatures = ['own.toml']")
    Path("own.toml").write_text(
        "[[signature]]\nname='a'\nclass='data'\npattern='shard lost'\nadvice='Find it.'"
    )
    Path("a.log").write_text("shard lost\n")
    assert triage("a.log")[0]["advice"] == "Find it."


@pytest.mark.parametrize(("path", "message"), [("absent.log", "no such file"), (".", "no .log")])
def test_bad_paths(capsys, path, message):
    assert main(["triage", path]) == 4
    assert message in capsys.readouterr().err
