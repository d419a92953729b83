import errno
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from titancheck.errors import UsageError
from titancheck.launch.cache import Cache
from titancheck.launch.locks import Cancelled


@pytest.fixture
def root(tmp_path):
    return tmp_path / "the cache"


@pytest.fixture
def fetch(tmp_path, root):
    """Returns whether it was a hit, having checked that the files are right either way."""

    def fetch(key="key", size=10, keep=True, enabled=True, during=lambda: None, cancel=None):
        def compute(folder):
            during()
            (folder / "step-0").mkdir()
            (folder / "step-0/weights").write_bytes(b"w" * size)
            return keep

        destination = Path(tempfile.mkdtemp(dir=tmp_path))
        hit = Cache(root, 1, enabled).fetch(key, destination, compute, cancel)
        assert [path.name for path in destination.rglob("*")] == ["step-0", "weights"]
        assert (destination / "step-0/weights").read_bytes() == b"w" * size
        (destination / "step-0/weights").write_bytes(b"the caller may change its copy")
        return hit

    return fetch


def test_a_key_is_computed_once(fetch):
    assert [fetch("a"), fetch("a"), fetch("../b"), fetch("a")] == [False, True, False, True]


def test_a_failure_is_not_kept(fetch):
    with pytest.raises(ZeroDivisionError):
        fetch(during=lambda: 1 / 0)
    assert [fetch(keep=False), fetch(), fetch()] == [False, False, True]


def test_a_disabled_cache_neither_writes_nor_reads(fetch, root):
    assert not fetch(enabled=False) and not root.exists()
    assert [fetch(), fetch(enabled=False)] == [False, False]


def test_concurrent_callers_share_one_computation(fetch):
    with ThreadPoolExecutor(6) as threads:
        hits = list(threads.map(lambda _: fetch(during=lambda: time.sleep(0.05)), range(6)))
    assert sorted(hits) == [False] + [True] * 5


def test_a_computation_may_fetch_another_key_and_a_waiter_may_be_cancelled(fetch):
    cancel = threading.Event()
    cancel.set()

    def during():
        assert not fetch("seed")
        with pytest.raises(Cancelled):
            fetch("reference", cancel=cancel)

    assert [fetch("reference", during=during), fetch("seed")] == [False, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "files/step-0/weights").write_bytes(b"x" * 10),
        lambda entry: (entry / "files/step-0/weights").unlink(),
        lambda entry: (entry / "files/extra").touch(),
        lambda entry: (entry / "manifest.json").write_text("[1"),
        lambda entry: (entry / "manifest.json").write_text("[]"),
        lambda entry: shutil.rmtree(entry / "files"),
    ],
)
def test_a_damaged_entry_is_computed_again(fetch, root, damage):
    fetch()
    (entry,) = root.glob("*/*")
    damage(entry)
    assert [fetch(), fetch()] == [False, True]


def test_the_least_recently_used_go_first_and_only_ours(fetch, root):
    size = 400_000
    fetch("a", size), fetch("b", size)
    for manifest in root.rglob("manifest.json"):
        os.utime(manifest, (1, 1))
    notes, abandoned = root / "entries-v1/notes", root / "entries-v1" / f"{'0' * 64}.draft"
    notes.mkdir(), abandoned.mkdir()
    assert [fetch(key, size) for key in "acacb"] == [True, False, True, True, False]
    assert notes.exists() and not abandoned.exists()
    assert len(list(root.rglob("weights"))) == 2


def test_an_entry_above_the_limit_evicts_nothing(fetch):
    fetch("small")
    assert [fetch("huge", 2 << 20), fetch("huge", 2 << 20), fetch("small")] == [False, False, True]


def test_a_full_disk_costs_only_the_entry(fetch, root, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert not fetch()
    assert "No space left" in caplog.text and not list(root.glob("*/*"))


def test_an_unusable_folder_names_the_fix(fetch, root):
    root.write_text("a file")
    with pytest.raises(UsageError, match="--no-cache"):
        fetch()
