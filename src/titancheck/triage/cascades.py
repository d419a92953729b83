"""Finds, among several logs, the failed step that should have written another step's checkpoint."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from titancheck.triage.batch import STDIN, Triaged
from titancheck.triage.choice import MISSING_CHECKPOINT
from titancheck.triage.reading import read_blocks

_PATH = re.compile(r"[\w.~@+-]*(?:/[\w.@+=-]*\w)+")
_WITHIN_A_RUN = re.compile(
    r"(?i)(?:checkpoints?|ckpts?|(?:global_)?step|iter|final|latest|last)[-_]?\d*|.*\.\w+"
)


def link_cascades(results: Sequence[Triaged]) -> list[Triaged]:
    """Mark each failure for want of a checkpoint with the failed log that names the same folder."""
    failed = [each for each in results if each.diagnosis.failed and each.file != STDIN]
    failed.sort(key=lambda each: bool(_wanted(each)))  # a step that failed by itself is the likelier writer
    follows: dict[str, str] = {}
    for result in results:
        if folders := _wanted(result):
            # A step that wants the same checkpoint names its folder too, but only as a reader.
            writers = (each.file for each in failed if set(folders).isdisjoint(_wanted(each)))
            writers = (name for name in writers if not _comes_from(name, result.file, follows))
            if writer := next((name for name in writers if _names(name, folders)), None):
                follows[result.file] = writer
    return [_blocked(each, follows[each.file]) if each.file in follows else each for each in results]


def _comes_from(name: str, origin: str, follows: dict[str, str]) -> bool:
    return name == origin or (name in follows and _comes_from(follows[name], origin, follows))


def _blocked(result: Triaged, writer: str) -> Triaged:
    advice = f"{writer} failed, and most likely should have written this checkpoint. Fix that first."
    return replace(result, diagnosis=replace(result.diagnosis, advice=advice), follows=writer)


def _wanted(result: Triaged) -> list[str]:
    """The missing path, and its parents up to the run's own folder."""
    if result.diagnosis.signature not in MISSING_CHECKPOINT:
        return []
    folders = []
    for text in _PATH.findall(result.diagnosis.cause):
        path = PurePosixPath(text)
        folders.append(str(path))
        while _WITHIN_A_RUN.fullmatch(path.name) and len(path.parts) > 2 + path.is_absolute():
            path = path.parent
            folders.append(str(path))
    return folders


def _names(log: str, folders: list[str]) -> bool:
    if not Path(log).is_file():  # a pipe cannot be read twice
        return False
    # A parent counts only when it is named as such: a sibling below it belongs to some other run.
    named = re.compile(
        rf"(?:{'|'.join(map(re.escape, folders))})(?:/(?:step|checkpoint)-\d+)?/?(?![\w/-])".encode()
    )
    with Path(log).open("rb") as stream:
        return any(named.search(block) for block in read_blocks(stream))
