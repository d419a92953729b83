import bz2
import gzip
import io
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.errors import UsageError
from titancheck.triage.engine import diagnose_file, diagnose_text
from titancheck.triage.reading import BLOCK, read_blocks
from titancheck.triage.signatures import load_signatures
from titancheck.triage.skimming import notable_lines

CAUSE = "RuntimeError: 显存不足"
LOG = f"starting\n[rank3]: {CAUSE}\n"
STEP = "INFO step: 1 loss: 2.5 tokens per second: 1000, and enough text to make a line of the usual length\n"
FORMS = {
    "bom": LOG.encode("utf-8-sig"),
    "crlf": LOG.replace("\n", "\r\n").encode(),
    "utf-16": LOG.encode("utf-16"),
    "big-endian": f"\ufeff{LOG}".encode("utf-16-be"),
    "two marks": LOG.replace("[rank3]", "\ufeff[rank3]").encode("utf-8-sig"),
    "no-break spaces": LOG.replace(" ", "\xa0").encode(),
    "invalid bytes and NUL": b"\xc3\x28\xff\0\0" + LOG.encode(),
    "colours": LOG.replace("Runtime", "\x1b[1;31mRuntime\x1b[0m").encode(),
    "progress bar": LOG.replace("[rank3]", " 10%|#\r 20%|##\r[rank3]").encode(),
    "gzip": gzip.compress(LOG.encode()),
    "gzip of utf-16": gzip.compress(LOG.encode("utf-16")),
    "bzip2": bz2.compress(LOG.encode()),
    "bzip2 -1": bz2.compress(LOG.encode(), 1),
    "gzip in two members": gzip.compress(LOG.encode()[:30]) + gzip.compress(LOG.encode()[30:]),
    "xz": lzma.compress(LOG.encode()),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_of_one_log(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    found = diagnose_file(tmp_path / "log")
    assert (found.kind, found.cause, found.rank, found.line) == ("out_of_memory", CAUSE, 3, 2)


@pytest.mark.parametrize("encoding", ["gb2312", "utf-16-le", "utf-16-be"])
def test_an_english_error_needs_no_named_encoding(tmp_path, encoding):
    (tmp_path / "log").write_bytes("开始训练\nRuntimeError: NPU out of memory\n".encode(encoding))
    assert diagnose_file(tmp_path / "log").kind == "out_of_memory"


@pytest.mark.parametrize("log", [LOG, f"{STEP}显存不足\n"])
def test_words_that_cannot_be_decoded_are_named(tmp_path, log):
    (tmp_path / "log").write_bytes(log.encode("gb2312"))
    found = diagnose_file(tmp_path / "log")
    assert found.kind == "unknown"
    assert "Line 2 is not UTF-8" in found.advice


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(
    st.text("ab é显\n", max_size=50),
    st.integers(0, 3000),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress, bz2.compress]),
)
def test_the_blocks_join_to_the_text(piece, times, encoding, compress):
    text = piece * times
    assert b"".join(read_blocks(io.BytesIO(compress(text.encode(encoding))))) == text.encode()


def test_a_log_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("titancheck.triage.reading.FREE_BYTES", 10**6)
    (tmp_path / "plain").write_text(STEP * 30_000)
    (tmp_path / "packed").write_bytes(bz2.compress(bytes(3 * 10**6)) * 1000)
    assert diagnose_file(tmp_path / "plain").kind == "none"
    with pytest.raises(UsageError, match="expands past 1 MB"):
        diagnose_file(tmp_path / "packed")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_cut_archive_is_not_healthy(tmp_path, compress):
    (tmp_path / "log.gz").write_bytes(compress(STEP.encode() * 50)[:-12])
    found = diagnose_file(tmp_path / "log.gz")
    assert found.kind == "unknown"
    assert "damaged" in found.advice


def test_a_cut_archive_still_gives_its_cause(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(f"{LOG}{'bye' * 99}".encode())[:-9])
    assert diagnose_file(tmp_path / "log.gz").cause == CAUSE


def test_replacement_characters_in_valid_text_are_no_fault(tmp_path):
    (tmp_path / "log").write_text("assistant: \ufffd a\ufffd b\ufffd", encoding="utf-8")
    assert diagnose_file(tmp_path / "log").kind == "none"


def test_a_binary_file_is_not_healthy(tmp_path):
    (tmp_path / "logs.zip").write_bytes(bytes(range(256)) * 8)
    assert diagnose_file(tmp_path / "logs.zip").signature == "not-text"


def test_a_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        diagnose_file(tmp_path / "absent.log")


@settings(derandomize=True, max_examples=4, deadline=None, database=None)
@given(st.integers(-3, 3))
def test_a_traceback_across_blocks_is_whole(shift):
    before = 5 * BLOCK // len(STEP) + shift
    frames = "".join(f'  File "{name}.py", line 1, in {name}\n' for name in "uvwxyz")
    failure = f"Traceback (most recent call last):\n{frames}KeyError: 'x'\nERROR: Job failed\n"
    found = diagnose_text(STEP * before + failure + "cleaning up a folder or two after the job\n" * 8000)
    assert (found.cause, found.line, len(found.chain)) == ("KeyError: 'x'", before + 8, 6)


@pytest.mark.parametrize("offset", [2000, 3 * BLOCK - 10, 3 * BLOCK + 10_000])
def test_an_error_inside_a_huge_line(offset):
    found = diagnose_text("x" * offset + " CUDA out of memory " + "y" * 4 * BLOCK + "\nERROR: Job failed")
    assert (found.kind, found.line) == ("out_of_memory", 1)
    assert "CUDA out of memory" in found.cause


def test_repeated_warnings_are_not_read_again():
    log = "".join(f"{STEP}WARNING {n}: Connection reset by peer\n" for n in range(20_000)).encode()
    lines = list(notable_lines(read_blocks(io.BytesIO(log)), load_signatures().alarms))
    assert len(lines) < 4000
    assert lines[-1] == (40_000, "WARNING 19999: Connection reset by peer")
