import bz2
import gzip
import io
import json
import os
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


@pytest.mark.parametrize(
    "name",
    ["a.log-20261228.gz", "a.log.2026-12-28.1.gz", "a.log.old", "a.log~", "stderr", "job.e71", "rank0_log"],
)
def test_rotated_logs_are_read(triage, name):
    Path(name).write_text(OOM)
    assert [(each["file"], each["class"]) for each in triage(".")] == [(name, "out_of_memory")]


def test_every_file_of_a_folder_is_read_or_named(capsys):
    for folder in ("logs/.cache", "node1"):
        Path(folder).mkdir(parents=True)
    Path("node1/a.log").write_text(OOM)
    Path("logs/log_utils.py").write_text(OOM)
    Path("logs/node1").symlink_to("../node1")
    Path("logs/loop").symlink_to(".")
    Path("logs/gone.log").symlink_to("absent")
    os.mkfifo("logs/pipe.log")
    assert main(["triage", "--json", "logs"]) == 0
    output = capsys.readouterr()
    assert [each["file"] for each in json.loads(output.out)] == ["logs/node1/a.log"]
    assert [line.split()[1] for line in output.err.splitlines()] == [
        f"logs/{name}" for name in (".cache", "gone.log", "log_utils.py", "loop", "pipe.log")
    ]


def test_a_refused_log_is_an_error_and_hides_no_other(capsys, monkeypatch):
    monkeypatch.setattr("titancheck.triage.reading.FREE_BYTES", 10**6)
    Path("a.log.bz2").write_bytes(bz2.compress(bytes(2 * 10**6)))
    Path("b.log").write_text(OOM)
    assert main(["triage", "."]) == 4
    output = capsys.readouterr()
    assert "FAILED b.log" in output.out
    assert "cannot read a.log.bz2: it expands past" in output.err


def test_a_named_encoding(triage, capsys):
    Path("a.log").write_text("RuntimeError: 显存不足\n", encoding="gb2312")
    assert triage("--encoding", "gb18030", "a.log")[0]["class"] == "out_of_memory"
    assert main(["triage", "--encoding", "chinese?", "a.log"]) == 4
    assert "unknown encoding" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "\n<?xml version='1.0'?>" + "<!-- a licence -->\n" * 9000 + "<testsuite>{}</testsuite>",
        "<!DOCTYPE testsuites><testsuites xmlns='urn:reports'>{}</testsuites>",
        "<testsuite>" + "<testcase name='passes'/>" * 9000 + "{}</testsuite>",
    ],
    ids=["comments", "namespace", "one long line"],
)
def test_junit_is_known_by_its_root(triage, text):
    Path("a.xml").write_text(text.format("<testcase name='t'><failure message='wrong'/></testcase>"))
    assert [(test["name"], test["cause"]) for test in triage("a.xml")[0]["tests"]] == [("t", "wrong")]


def test_a_long_chain_of_steps_reads_each_log_once_more(triage, monkeypatch):
    reads = []
    monkeypatch.setattr(
        "titancheck.triage.cascades.read_blocks", lambda stream: reads.append(stream) or [stream.read()]
    )
    for step in range(30):
        Path(f"{step:02}.log").write_text(f"--out=/runs/s{step}\n" + MISSING.format(f"s{(step - 1) % 30}"))
    follows = [each["follows"] for each in triage(".")]
    assert follows == ["29.log", *(f"{step:02}.log" for step in range(28)), None]
    assert len(reads) == 30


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
