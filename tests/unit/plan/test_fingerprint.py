import math
import os
import shutil
from dataclasses import replace

import pytest

from titancheck.plan.fingerprint import Fingerprint, declared, digest_paths, digest_value
from titancheck.plan.target import Target


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "stack/models").mkdir(parents=True)
    (tmp_path / "stack/models/llama.py").write_text("SCALE = 1\n")
    return tmp_path / "stack"


def test_place_bytecode_and_age_do_not_count(stack, tmp_path):
    copy = shutil.copytree(stack, tmp_path / "else where")
    (copy / "__pycache__").mkdir()
    (copy / "__pycache__/x.pyc").write_bytes(b"x")
    os.utime(copy / "models/llama.py", (1, 1))
    assert digest_paths([copy]) == digest_paths([stack])


def test_an_edit_counts_though_size_and_mtime_stay(stack):
    file = stack / "models/llama.py"
    before, stat = digest_paths([stack]), file.stat()
    file.write_text("SCALE = 2\n")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digest_paths([stack]) != before


def test_names_inside_a_folder_count(stack):
    before = digest_paths([stack])
    (stack / "models/llama.py").rename(stack / "models/qwen.py")
    assert digest_paths([stack]) != before


def test_missing_empty_file_and_empty_folder_differ(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    assert len({digest_paths([tmp_path / name]) for name in ("file", "folder", "missing")}) == 3


def test_links_are_followed_and_loops_and_pipes_do_not_hang(stack, tmp_path):
    (tmp_path / "outside").mkdir()
    (stack / "linked").symlink_to(tmp_path / "outside")
    (stack / "models/loop").symlink_to(stack)
    os.mkfifo(stack / "pipe")
    before = digest_paths([stack])
    (tmp_path / "outside/new.py").touch()
    assert digest_paths([stack]) != before


def test_values_ignore_key_order_but_not_types():
    assert digest_value({"a": 1, "b": 2}) == digest_value({"b": 2, "a": 1})
    assert len({digest_value(value) for value in (1, 1.0, "1", True, [1])}) == 5


TARGET = Target("python", "3.11", {}, "cpu", "", (), "CPU", distributions={"numpy": "2"})


def test_a_difference_is_named_by_its_part(tmp_path, monkeypatch):
    def now(target=TARGET, config=1):
        return declared(target, [tmp_path / "code"], config, [tmp_path / "data"])

    before = now()
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert before.difference(now(), tmp_path) == ""
    assert before.difference(now(config=2), tmp_path) == "its config changed"
    assert before.difference(now(replace(TARGET, distributions={})), tmp_path) == "its packages changed"
    monkeypatch.setenv("MY_SWITCH", "1")
    assert before.difference(now(), tmp_path) == "its environment changed"
    for part in ("data", "code"):
        (tmp_path / part).touch()
        assert before.difference(now(), tmp_path) == f"its {part} changed"


def test_a_switch_that_is_named_like_a_secret_counts(tmp_path):
    before, now = (declared(TARGET, [], 1, env={"FUSION_PASS": value}) for value in ("rmsnorm", "swiglu"))
    assert before.difference(now, tmp_path) == "its environment changed"


def test_a_loaded_file_counts_in_the_copy_of_the_project_that_asks(tmp_path):
    for copy, text in {"one": "a", "same": "a", "other": "b"}.items():
        (tmp_path / copy).mkdir()
        (tmp_path / copy / "helper.py").write_text(text)
    now, loaded = Fingerprint({}), [str(tmp_path / "one/helper.py")]
    then = now.having_loaded(loaded, tmp_path / "one", since=math.inf)
    assert [then.difference(now, tmp_path / copy) for copy in ("same", "other")] == ["", "helper.py changed"]
    assert "during the run" in now.having_loaded(loaded, tmp_path, since=0).difference(now, tmp_path)
