import os
import shutil

import pytest

from titancheck.plan.fingerprint import digest_paths, digest_value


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
