"""Folders that are computed once and kept by key, such as references and seed checkpoints."""

import json
import logging
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.launch.locks import Waiter, lock, try_lock
from titancheck.plan.fingerprint import digest_paths, digest_value

_MANIFEST = "manifest.json"
_OURS = re.compile(r"([0-9a-f]{64})(\.draft)?")  # nothing else is ever removed


class Cache:
    """Safe between threads and processes. What the key lacks, `is_current` must look at."""

    def __init__(self, root: Path, megabytes: int, enabled: bool = True) -> None:
        self._folder = root / "entries-v1"
        self._limit = megabytes << 20
        self._enabled = enabled

    def fetch(
        self,
        key: str,
        destination: Path,
        compute: Callable[[Path], bool],
        cancel: threading.Event | None = None,
        is_current: Callable[[Path], bool] = lambda _: True,
        waiter: Waiter = Waiter(),
    ) -> bool:
        """Fill the empty folder `destination`, and say whether that was from the cache.

        Otherwise `compute(destination)` fills it, and the files are kept if it returns True. Other callers
        with this key wait meanwhile, so do not call this while you hold a lease that `compute` may need.
        """
        if not self._enabled:
            compute(destination)
            return False
        entry = self._folder / digest_value(key)
        with ExitStack() as held:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(lock(entry.with_suffix(".lock"), cancel, waiter))
            except OSError as error:
                raise UsageError(
                    f"cannot use the cache in {self._folder.parent}: {error.strerror}. "
                    "Choose another folder with --cache-dir, or pass --no-cache."
                ) from None
            if _is_intact(entry) and is_current(entry / "files"):
                shutil.copytree(entry / "files", destination, dirs_exist_ok=True)
                (entry / _MANIFEST).touch()  # the least recently used go first
                return True
            shutil.rmtree(entry, ignore_errors=True)
            if compute(destination):
                self._store(destination, entry)
        self._trim()
        return False

    def _store(self, source: Path, entry: Path) -> None:
        draft = entry.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
            if size > self._limit:
                return
            shutil.copytree(source, draft / "files")
            manifest = {"digest": digest_paths([draft / "files"]), "bytes": size}
            (draft / _MANIFEST).write_text(json.dumps(manifest))
            draft.rename(entry)
        except OSError as error:  # the caller has its files, so a full cache disk costs only time
            logging.getLogger(__name__).warning("could not write to the cache %s: %s", self._folder, error)
            shutil.rmtree(draft, ignore_errors=True)

    def _trim(self) -> None:
        found = [
            (*_age_and_size(path), path) for path in self._folder.glob("*") if _OURS.fullmatch(path.name)
        ]
        total = sum(size for _, size, _ in found)
        for used, size, path in sorted(found):
            if used and total <= self._limit:
                break
            with try_lock(path.with_suffix(".lock")) as idle:
                if idle and _age_and_size(path)[0] == used:
                    shutil.rmtree(path, ignore_errors=True)
                    total -= size


def _is_intact(entry: Path) -> bool:
    try:
        return bool(json.loads((entry / _MANIFEST).read_bytes())["digest"] == digest_paths([entry / "files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _age_and_size(entry: Path) -> tuple[int, int]:
    """When it was last used, and its bytes; zeros for a damaged entry, or one that a killed writer left."""
    manifest = entry / _MANIFEST
    try:
        return manifest.stat().st_mtime_ns, int(json.loads(manifest.read_bytes())["bytes"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0, 0
