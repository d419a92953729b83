"""What a run depended on. Caches, --changed-since, SFT's stages, merging and reports all ask this module.

It joins what the config declares with what the ranks were seen to load. If unsure, it says "changed".
"""

import functools
import hashlib
import json
import os
import platform
import re
import stat
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from titancheck.environ import environment
from titancheck.plan.target import WORKER, Target
from titancheck.worker.checkout import root_of

MOST_READ = 256 << 20  # of one file or folder; what does not fit goes by its size and its times
MOST_FILES = 50_000
_NOT_CONTENT = frozenset({"__pycache__", ".git"})
# These tell one shell or CI job from the next. Any other variable may steer the code under test.
_VOLATILE = re.compile(
    r"(_|PWD|OLDPWD|SHLVL|TERM|COLUMNS|LINES|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|COVERAGE_RUN"
    r"|(TITANCHECK(?!_NPU|_SFT)|PYTEST|SSH|TMUX|XDG|GITHUB|RUNNER|ACTIONS|CI|GITLAB|SYSTEMD|VSCODE|DBUS)(_\w+)?)$"
)


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, str]  # digests of the code, packages, config, data and environment
    loaded: dict[str, str] = field(default_factory=dict)  # and of other files that the ranks read, by path
    unsure: str = ""  # why it may not cover everything

    @property
    def key(self) -> str:
        return digest_value([self.parts, self.loaded])

    def having_loaded(self, files: Iterable[str], cwd: Path, since: float, unseen: str = "") -> "Fingerprint":
        """`since` is when the run began: a file that changed later may have been read in either state."""
        root, loaded, unsure = root_of(cwd) or cwd, dict(self.loaded), self.unsure or unseen
        for file in map(Path, files):
            # Relative, so that another copy of the project is held to its own files.
            loaded[os.path.relpath(file, cwd) if file.is_relative_to(root) else str(file)] = digest_paths(
                [file]
            )
            unsure = unsure or (f"{file} changed during the run" if changed_since([file], since) else "")
        return replace(self, loaded=loaded, unsure=unsure)

    def difference(self, now: "Fingerprint", cwd: Path, ignoring: Collection[str] = ()) -> str:
        """Why the run that left this fingerprint does not stand for one made now; empty if it does."""
        for name in sorted({*self.parts, *now.parts}.difference(ignoring)):
            if self.parts.get(name) != now.parts.get(name):
                return f"its {name} changed"
        stale = (path for path, digest in self.loaded.items() if digest_paths([cwd / path]) != digest)
        return self.unsure or next((f"{path} changed" for path in stale), "")


def declared(
    target: Target,
    code: Iterable[Path],
    config: Any,
    data: Iterable[Path] = (),
    env: Mapping[str, str] | None = None,
) -> Fingerprint:
    """What is known before a run. `config` is anything that JSON can hold."""
    variables = {
        name: value
        for name, value in {**environment(), **(env or {})}.items()
        if name in (env or {}) or not _VOLATILE.match(name)
    }

    machine = [target.python_version, target.backend, target.device_name, _processor()]
    parts = {
        "code": digest_paths(code),
        "packages": digest_value([target.versions, dict(target.distributions), digest_paths([WORKER])]),
        "config": digest_value(config),
        "data": digest_paths(data),
        "environment": digest_value([variables, machine]),
    }
    return Fingerprint(parts)


def changed_since(paths: Iterable[Path], moment: float) -> bool:
    return any(changed >= moment for changed in change_times(paths).values())


def change_times(paths: Iterable[Path]) -> dict[str, float]:
    """Of these files, and of all in these folders."""
    return {file: about.st_ctime for path in paths for _, file, about in _files(str(path), "") if about}


def digest_value(jsonable: Any) -> str:
    """The order of a mapping's keys does not count."""
    text = json.dumps(jsonable, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def digest_paths(paths: Iterable[Path]) -> str:
    """Of these files and folders, in this order, wherever they lie. A missing one is not an empty one."""
    return digest_value([file_digests(path) for path in paths])


def file_digests(path: Path) -> dict[str, str]:
    """Each file's digest by its name below `path`; a plain file, or a missing path, is named ""."""
    found: dict[str, str] = {}
    room = MOST_READ
    for name, file, about in _files(os.fspath(path), ""):
        if len(found) == MOST_FILES:
            return {"too many to read": uuid.uuid4().hex}
        if not about or not stat.S_ISREG(about.st_mode):  # reading a pipe would block
            found[name] = "no file"
        elif about.st_size > room:
            found[name] = f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"
        else:
            # Times are coarse, so a file that has just changed could change again unnoticed.
            room -= about.st_size
            settled = time.time() - about.st_ctime > 2
            found[name] = (_content if settled else _content.__wrapped__)(
                file, about.st_ino, about.st_ctime_ns
            )
    return found


def _files(
    path: str, name: str, above: frozenset[int] = frozenset()
) -> Iterator[tuple[str, str, os.stat_result | None]]:
    try:
        about = os.stat(path)  # noqa: PTH116 (a stack has thousands of files, and strings are faster)
        entries = os.listdir(path) if stat.S_ISDIR(about.st_mode) else None  # noqa: PTH208
    except (OSError, ValueError):
        yield name, path, None
        return
    if entries is None:
        yield name, path, about
    elif about.st_ino not in above:  # links are followed, as `import` does, but no loop
        for entry in sorted(set(entries) - _NOT_CONTENT):
            yield from _files(f"{path}/{entry}", f"{name}/{entry}" if name else entry, above | {about.st_ino})


@functools.lru_cache(maxsize=MOST_FILES)
def _content(path: str, *_state: int) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


@functools.cache
def _processor() -> str:
    """Kernels are chosen by instruction set, and round differently."""
    found = re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[0] if found else platform.machine()
