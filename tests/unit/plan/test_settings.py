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
        {"no_cache": "yes"},
    ],
)
def test_a_bad_value_names_its_flag(tmp_path, flags):
    with pytest.raises(UsageError, match=r"^--\S+ is '.*'. It must be"):
        load_settings(flags, tmp_path)


def test_a_misspelt_setting_is_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b"\xef\xbb\xbf[tool.titancheck]\r\nbackand = 'cpu'\r\n")
    with pytest.raises(UsageError, match="Did you mean 'backend'"):
        load_settings({}, tmp_path)
