"""Sorts everything below a folder into logs, and files that are named as unread."""

import re
import stat
from dataclasses import dataclass
from pathlib import Path

_KINDS = "log|out|err|txt|xml|stdout|stderr"
_LOG_NAME = re.compile(
    # train.log, stdout, rank0_log, train.log-20261228.gz, train.log.1, train.log~; PBS's job.o123
    rf"(?:(?:^|[._-])(?:{_KINDS})(?:[._-]?\d[\w:.+-]*)?~?|\.[oe]\d+)(?:\.(?:gz|bz2|xz|zst))?$"
    # train.log.old.gz, log.rank0
    rf"|(?:^|\.)(?:{_KINDS})(?:\.[^.]*){{1,2}}$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Unread:
    file: str
    reason: str
    is_error: bool = False  # it is a log, or may hold some


def find_logs(folder: Path) -> tuple[list[str], list[Unread]]:
    """Links are followed, and each folder is entered once."""
    logs: list[str] = []
    unread: list[Unread] = []
    entered: dict[tuple[int, int], Path] = {}
    waiting = [folder]
    while waiting:
        path = waiting.pop()
        if path != folder and path.name.startswith("."):
            unread.append(Unread(str(path), "hidden"))
            continue
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                first = entered.setdefault((status.st_dev, status.st_ino), path)
                if first == path:
                    waiting += sorted(path.iterdir(), reverse=True)
                else:
                    unread.append(Unread(str(path), f"the same folder as {first}"))
            elif not stat.S_ISREG(status.st_mode):
                unread.append(Unread(str(path), "not a regular file"))
            elif _LOG_NAME.search(path.name):
                logs.append(str(path))
            else:
                unread.append(Unread(str(path), "not named like a log"))
        except OSError as error:
            # A broken link, such as a stale 'latest', hides nothing that could be read.
            is_error = isinstance(error, PermissionError)
            unread.append(
                Unread(str(path), f"{error.strerror}. Check the path and its permissions.", is_error)
            )
    return logs, unread
