"""Notes the files that this process and its forks read, where no installed version accounts for them."""

import functools
import multiprocessing.process
import os
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

# Lines that name no file.
FORKED = "forked"  # what a fork reads is noted, but not which lines it runs
SPAWNED = "spawned"  # another Python or a script, of which nothing is seen
_CACHED_CODE = re.compile(r"__pycache__/([^/.]+)\.[^/]+\.pyc$")
_NO_INPUT = re.compile(
    r"/(proc|sys|dev(?!/shm/)|etc|usr/(share|lib))/"
    r"|.*/(torchinductor_[^/]*|titancheck-\w{8}|\.triton|__pycache__)/"
)
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE", "TORCHINDUCTOR_CACHE_DIR")
_seen: dict[str, None] = {}
_written: set[str] = set()
ever_read: set[str] = set()  # of installed packages too, and as each was named
_looked_at: set[str] = set()  # modules, so that a fork skips its parent's
_journal: list[int] = []
_installed = (sysconfig.get_paths()["stdlib"] + "/", str(Path(__file__).parent) + "/")


def watch() -> None:
    """Call early, since the stack may read files as it is imported."""
    sys.addaudithook(_audit)
    start = multiprocessing.process.BaseProcess.start

    def start_and_note(process: Any) -> None:
        method = process._start_method or multiprocessing.get_start_method()
        if _journal and method != "fork":
            _note(SPAWNED)
        start(process)

    multiprocessing.process.BaseProcess.start = start_and_note  # type: ignore[assignment]


def write_to(file: Path) -> None:
    """A line at a time from now on, for a loader's worker may be killed at any moment."""
    _journal.append(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644))
    os.write(_journal[0], b"".join(os.fsencode(line) + b"\n" for line in _seen))


def so_far() -> list[str]:
    return [line for line in _seen if line.startswith("/")]


def note_edited_libraries() -> None:
    """A module that is newer than the last install into its folder is no longer what its version says."""
    for name in sys.modules.keys() - _looked_at:
        _looked_at.add(name)
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and "-packages/" in file and os.path.exists(file):  # noqa: PTH110
            folder = file[: file.rindex("-packages/")] + "-packages"
            if os.path.getmtime(file) > _installed_at(folder):  # noqa: PTH204
                _note(file)


@functools.cache
def _installed_at(folder: str) -> float:
    return max((one.stat().st_mtime for one in Path(folder).glob("*.dist-info/RECORD")), default=0)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
        _opened(os.fsdecode(arguments[0]), arguments[2] & os.O_ACCMODE != os.O_RDONLY)
    elif event == "ctypes.dlopen" and "/" in str(arguments[0]):
        _opened(str(arguments[0]), False)
    elif event == "import" and arguments[1]:  # a native module, which is never opened
        _opened(arguments[1], False)
    elif event == "os.fork" and _journal:
        _note(FORKED)
    elif event in ("subprocess.Popen", "os.system") and _journal:
        command = str(arguments[1] if event == "subprocess.Popen" else arguments[0])
        if re.search(r"python|\.(py|sh)\b|(^|[' ])\./", command):
            _note(SPAWNED)


def _opened(path: str, to_write: bool) -> None:
    if not (to_write or _journal):
        ever_read.add(_CACHED_CODE.sub(r"\1.py", path))
    if "-packages/" in path or path.startswith(_installed):
        return
    path = _CACHED_CODE.sub(r"\1.py", os.path.abspath(path))  # noqa: PTH100
    if to_write:
        _written.add(path)
    elif path not in _written and not (_NO_INPUT.match(path) or _in_a_cache(path) or os.path.isdir(path)):  # noqa: PTH112
        _note(path)


def _in_a_cache(path: str) -> bool:
    folders = [os.environ.get(name) for name in _CACHE_VARIABLES] + [os.path.expanduser("~/.cache")]  # noqa: PTH111
    return not path.endswith(".py") and any(path.startswith(f"{folder}/") for folder in folders)


def _note(line: str) -> None:
    if line not in _seen:
        _seen[line] = None
        if _journal:
            os.write(_journal[0], os.fsencode(line) + b"\n")
