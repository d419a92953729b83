"""Masks secrets in the files that were not masked as they were written, such as the trainer's own."""

import contextlib
import re
from pathlib import Path

from titancheck.files import write_atomic
from titancheck.worker.redact import redactor

LARGEST = 64 << 20
# Masked already, or numbers and paths alone.
_CLEAN = re.compile(r"test\.log|repro\.sh|rank\d+\.(log|loaded|.*\.np[yz])|coverage\.rank\d+")


def scrub(folder: Path) -> None:
    """`folder` is a file or a folder that only titancheck and the trainer write."""
    mask = redactor()
    for file in (folder, *folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            if file.is_symlink() or not file.is_file() or _CLEAN.fullmatch(file.name):
                continue
            with file.open("rb") as source:
                if b"\0" in source.read(1024) or file.stat().st_size > LARGEST:  # tensors
                    continue
            text = file.read_bytes().decode("utf-8", "surrogateescape")
            if (masked := mask(text)) != text:
                write_atomic(file, masked.encode("utf-8", "surrogateescape"))
