"""Finds, among several logs, the failed step that should have written another step's checkpoint."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from titancheck.triage.batch import STDIN, Triaged
from titancheck.triage.choice import MISSING_CHECKPOINT
from titancheck.triage.reading import read_blocks

_PATH = re.compile(r"[\w.~@+-]*(?:/[\w.@+=-]*\w)+")
_WITHIN_A_RUN = re.compile(
    r"(?i)(?:checkpoints?|ckpts?|(?:global_)?step|iter|final|latest|last)[-_]?\d*|.*\.\w+"
)
_STEP = re.compile(rb"/(?:step|checkpoint)-\d+$")
_IN_A_PATH = re.compile(rb"[\w.~@+=/\x80-\xff-]")
_ONLY_PATHS = bytes(byte if _IN_A_PATH.match(bytes([byte])) else ord(" ") for byte in range(256))
_LONGEST_PATH = 1000
_MOST_WRITERS = 8  # of one folder; comparing every log with every other would take quadratic time


def link_cascades(results: Sequence[Triaged]) -> list[Triaged]:
    """Mark each failure for want of a checkpoint with the failed log that names the same folder."""
    wanted = {each.file: set(_wanted(each)) for each in results}
    failed = [each.file for each in results if each.diagnosis.failed and each.file != STDIN]
    failed.sort(key=lambda name: bool(wanted[name]))  # a step that failed by itself is the likelier writer
    writers = _writers(failed, wanted)
    follows: dict[str, str] = {}
    origins: dict[str, str] = {}
    for name, folders in wanted.items():
        for place in sorted({place for folder in folders for place in writers.get(folder, ())}):
            writer = failed[place]
            if folders.isdisjoint(wanted[writer]) and _origin(writer, origins) != name:
                follows[name] = origins[name] = writer
                break
    return [_blocked(each, follows[each.file]) if each.file in follows else each for each in results]


def _writers(failed: list[str], wanted: dict[str, set[str]]) -> dict[str, list[int]]:
    """For each wanted folder, the places in `failed` of the logs that name it. Each log is read once."""
    writers: dict[str, list[int]] = {folder: [] for folders in wanted.values() for folder in folders}
    if not writers or len(wanted) == 1:
        return {}
    for place, name in enumerate(failed):
        # A step that wants the same checkpoint names its folder too, but only as a reader.
        for folder in {path for path in _paths_in(name) if path in writers} - wanted[name]:
            if len(writers[folder]) < _MOST_WRITERS:
                writers[folder].append(place)
    return writers


def _origin(name: str, origins: dict[str, str]) -> str:
    """The first step of the chain that ends in `name`. Shortens the chain for the next call."""
    passed = []
    while name in origins:
        passed.append(name)
        name = origins[name]
    origins.update(dict.fromkeys(passed, name))
    return name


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


def _paths_in(log: str) -> Iterator[str]:
    if not Path(log).is_file():  # a pipe cannot be read twice
        return
    with Path(log).open("rb") as stream:
        for block in read_blocks(stream):
            for word in set(block.translate(_ONLY_PATHS).split()):
                if b"/" in word and len(word) < _LONGEST_PATH:
                    yield from _spellings(word.rstrip(b"./"))


def _spellings(word: bytes) -> Iterator[str]:
    """A path and its ends, since another step may give it from another folder."""
    # A parent counts only when it is named as such: a sibling below it belongs to some other run.
    for path in {word, _STEP.sub(b"", word)}:
        text = path.decode(errors="replace")
        yield text
        for separator in re.finditer("[/=]", text):
            yield text[separator.start() :]
            yield text[separator.end() :]
