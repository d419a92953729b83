import os

import pytest

from titancheck.errors import UsageError
from titancheck.files import MOST_BYTES, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_mark_gives_the_encoding(tmp_path, encoding):
    (tmp_path / "a").write_bytes("a = '显'\r\n".encode(encoding))
    assert read_text(tmp_path / "a") == "a = '显'\n"


def test_another_encoding_is_refused_at_its_line(tmp_path):
    (tmp_path / "a").write_bytes("a = 1\n# 显存\n".encode("gb2312"))
    with pytest.raises(UsageError, match="a:2: the text is not UTF-8"):
        read_text(tmp_path / "a")


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "a").touch()
    os.truncate(tmp_path / "a", MOST_BYTES + 1)
    with pytest.raises(UsageError, match="larger than 1 GB"):
        read_text(tmp_path / "a")
