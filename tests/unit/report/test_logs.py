from titancheck.report import logs
from titancheck.report.model import CaseResult


def test_only_the_end_of_a_long_log_is_taken(tmp_path):
    (tmp_path / "long.log").write_bytes(b"first\n" + b"step \xff\n" * 100_000 + b"the cause\n")
    ((excerpt,),) = logs.excerpts([CaseResult("a", "failed", log="long.log")], tmp_path)
    assert excerpt.text.startswith("step")
    assert excerpt.text.endswith("the cause\n")
    assert not excerpt.whole
    assert len(excerpt.text) <= logs.FAILED_BYTES


def test_a_cut_never_leaves_half_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "Q" * 97)
    (tmp_path / "one-line.log").write_text(("Q" * 97 + " " * 6) * 1000)
    ((excerpt,),) = logs.excerpts([CaseResult("a", "failed", log="one-line.log")], tmp_path)
    assert "***" in excerpt.text
    assert "Q" not in excerpt.text


def test_the_page_has_limited_room(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "PAGE_BYTES", 10)
    (tmp_path / "a.log").write_text("twelve bytes")
    cases = [CaseResult("a", "failed", log=name) for name in ("gone.log", "a.log", "a.log")]
    assert [found.text for (found,) in logs.excerpts(cases, tmp_path)] == ["", "twelve bytes", ""]
