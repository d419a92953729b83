import pytest

from titancheck.errors import UsageError
from titancheck.plan.settings import load_settings


def test_a_flag_beats_a_variable_which_beats_the_project_file(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.titancheck]\nngpu = 3\njobs = 3\nretries = 3\ncases = "c.py"'
    )
    (tmp_path / "below").mkdir()
    monkeypatch.setenv("TITANCHECK_NGPU", "4")
    monkeypatch.setenv("TITANCHECK_JOBS", "4")
    found = load_settings({"ngpu": "5", "jobs": None}, tmp_path / "below")
    assert (found.ngpu, found.jobs, found.retries, found.cases) == (5, 4, 3, tmp_path / "c.py")


@pytest.mark.parametrize(
    "flags",
    [
        {"ngpu": "0"},
        {"ngpu": "two"},
        {"timeout": "nan"},
        {"backend": "gpu"},
        {"devices": "0,0"},
        {"no_cache": "maybe"},
    ],
)
def test_a_bad_value_names_its_flag(tmp_path, flags):
    with pytest.raises(UsageError, match=r"^--\S+ is '.*'. It must be"):
        load_settings(flags, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tool.titanchek]", r"Did you mean \[tool.titancheck\]"),
        ("[titancheck]", r"Did you mean \[tool.titancheck\]"),
        ("[[tool.titancheck]]", "is no table"),
        ("tool.titancheck.ngpu = true", "a whole number"),
        ("tool.titancheck.stack = ['torchtitan']", "text in quotes"),
        (f"a = {'[' * 2000}{']' * 2000}", "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_project_file_is_never_passed_over(tmp_path, text, words):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        load_settings({}, tmp_path)


def test_a_misspelt_variable_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TITANCHECK_REQIURE", "npu")
    with pytest.raises(UsageError, match="Did you mean TITANCHECK_REQUIRE"):
        load_settings({}, tmp_path)


def test_a_misspelt_setting_is_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b"\xef\xbb\xbf[tool.titancheck]\r\nbackand = 'cpu'\r\n")
    with pytest.raises(UsageError, match="Did you mean 'backend'"):
        load_settings({}, tmp_path)
