"""Answers each of several questions in a fork, since one may change what the next one means."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from . import protocol

Q = TypeVar("Q")
A = TypeVar("A")


def each_in_a_fork(questions: Iterable[Q], answer: Callable[[Q, Path], A], kind: type[A]) -> tuple[A, ...]:
    """`answer` also gets an empty folder."""
    found = []
    for question in questions:
        with tempfile.TemporaryDirectory(prefix="titancheck-") as folder:
            file = Path(folder, "answer.json")
            if (pid := os.fork()) == 0:
                try:
                    file.write_text(protocol.dumps(answer(question, Path(folder))), "utf-8")
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)
            os.waitpid(pid, 0)
            if not file.exists():
                sys.exit(1)
            found.append(protocol.loads(kind, file.read_bytes()))
    return tuple(found)
