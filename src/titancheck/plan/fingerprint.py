"""Digests of content, from which cache keys are made. Neither a file's place nor its age counts."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_NOT_CONTENT = frozenset({"__pycache__", ".git"})


def digest_value(jsonable: Any) -> str:
    """A digest of anything that JSON can hold. The order of a mapping's keys does not count."""
    text = json.dumps(jsonable, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def digest_paths(paths: Iterable[Path]) -> str:
    """A digest of these files and folders, in this order. A missing path differs from an empty one."""
    return digest_value([file_digests(path) for path in paths])


def file_digests(path: Path) -> dict[str, str]:
    """Each file's digest by its name below `path`; a plain file, or a missing path, is named ""."""
    return {name: _digest_file(file) for name, file in _files(os.fspath(path), "", frozenset())}


def _files(path: str, name: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(path):  # noqa: PTH112 (a stack has thousands of files, and strings are faster)
        yield name, path
    elif (real := os.path.realpath(path)) not in above:  # links are followed, as `import` does, but no loop
        with os.scandir(path) as found:
            entries = [entry for entry in found if entry.name not in _NOT_CONTENT]
        for entry in entries:
            yield from _files(entry.path, f"{name}/{entry.name}" if name else entry.name, above | {real})


def _digest_file(path: str) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 (reading a pipe would block)
        return "no file"
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()
