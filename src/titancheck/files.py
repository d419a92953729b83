"""Reading files as people save them, and writing without harming theirs."""

import contextlib
import os
import shutil
import tomllib
import uuid
from pathlib import Path
from typing import Any

import webencodings

from titancheck.errors import UsageError

OWNER_MARK = ".titancheck"
MOST_BYTES = 10**9  # of a file that is read whole


def read_text(path: Path) -> str:
    """Decode a user's file, whatever its byte-order mark and line ends, and whatever the locale."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is larger than 1 GB. Check the path, or split the file.")
        raw = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        text, _ = webencodings.decode(raw, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: the text is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise UsageError(f"{path}: its lists or tables are nested too deeply. Flatten them.") from None


def write_atomic(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never half of it. It keeps the old one's mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_foreign(path: Path, signature: str) -> None:
    """Fail if `path` exists and lacks `signature` near its start: titancheck did not write it."""
    if not os.path.lexists(path):
        return
    if path.is_file():
        with path.open("rb") as file:
            if signature.encode() in file.read(2048):
                return
    raise UsageError(f"{path} was not written by titancheck. Move it, or choose another output folder.")


def write_own(path: Path, content: str, signature: str) -> None:
    """Write a file whose first 2 KB hold `signature`, replacing only an earlier one of ours."""
    refuse_foreign(path, signature)
    write_atomic(path, content)


def fresh_folder(path: Path) -> Path:
    """An empty folder of ours. One that we made earlier is cleared; anyone else's is refused."""
    if (path / OWNER_MARK).is_file():
        shutil.rmtree(path)
    elif os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} was not made by titancheck. Move it, or choose another output folder.")
    path.mkdir(parents=True, exist_ok=True)
    (path / OWNER_MARK).write_text("titancheck made this folder, and clears it on the next run.\n")
    return path
