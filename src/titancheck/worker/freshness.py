"""Whether libraries that were imported earlier are what a new process would get now."""

import collections
import importlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from . import loads, variables

# The shell's own, and one whose effect shows in where each module is found.
_MAY_DIFFER = frozenset({"_", "PWD", "OLDPWD", "SHLVL", "PYTHONPATH"})
_NO_FILES = re.compile(r"/(proc|sys|dev)/|.*/titancheck-\w{8}/")
_States = dict[str, tuple[float, ...] | None]


def circumstances() -> str:
    """What a fork inherits and cannot change, as text to compare."""
    own = Path("/proc/self")
    status = re.findall(
        r"(?m)^(?:Umask|[UG]id|Groups|Cap|NoNewPrivs|Seccomp).*", (own / "status").read_text()
    )
    limits = [(own / name).read_text() for name in ("cgroup", "limits")]
    spaces = sorted(str(link.readlink()) for link in (own / "ns").iterdir())
    cores = sorted(os.sched_getaffinity(0)), os.nice(0)
    return repr([sys.prefix, sys.version, sys.flags, __file__, status, limits, spaces, cores])


class Imports:
    """Make it before the imports, and call `finish` after them."""

    def __init__(self, named: Collection[str]) -> None:
        self.named = named  # the libraries that a stack must import for these to stand for its own
        self._began, self._circumstances = time.time(), circumstances()
        self.variables, self.path = dict(os.environ), list(sys.path)
        self._sought = {"sitecustomize", "usercustomize"}
        sys.meta_path.insert(0, self)
        variables.watch(True)

    def find_spec(self, name: str, *_: object) -> None:
        """A module that was not found counts too: a library behaves otherwise once it is there."""
        self._sought.add(name.partition(".")[0])

    def finish(self, early: Collection[str]) -> None:
        """`early` are the modules that a new process would import only after some of the stack."""
        variables.watch(False)
        sys.meta_path.remove(self)
        self._libraries = variables.native_libraries()
        self._sought |= {name.partition(".")[0] for name in sys.modules} - {"__main__", "__mp_main__"}
        self._places = _places(self._sought)
        modules = [*(_names_in(name).get("__file__") for name in list(sys.modules)), *self._places.values()]
        files = {*(one for one in modules if isinstance(one, str)), *self._libraries, *loads.ever_read}
        self._files = _states(one for one in files if not _NO_FILES.match(one))
        self._installed = _installed()
        self._borrowed = _borrowed_by(early)
        # A file that changed meanwhile may have been read in either state.
        states = (self._files | self._installed).values()
        self._raced = any(state and state[0] >= self._began for state in states)

    def stand_for(self, asker: str, env: Mapping[str, str]) -> bool:
        """Call in the asker's working directory, with its import path."""
        differing = {name for name, _ in env.items() ^ self.variables.items()} - _MAY_DIFFER
        return (
            not self._raced
            and asker == self._circumstances
            and not any(
                variables.acts_at_import(one, variables.readers, self._libraries) for one in differing
            )
            and _places(self._sought) == self._places
            and _states(self._files) == self._files
            and _installed() == self._installed
        )

    def came_too_early(self, env_before: Mapping[str, str], read: Collection[str]) -> bool:
        """Whether the stack, as it was imported, changed something that the libraries had already taken."""
        changed = {name for name, _ in os.environ.items() ^ env_before.items()}
        return (
            any(variables.acts_at_import(one, read, self._libraries) for one in changed)
            or any(names.get(name) is not value for names, name, value in self._borrowed)
            or _places(self._sought) != self._places
        )


def _places(names: Iterable[str]) -> dict[str, object]:
    """Where the import path leads for each name, and what stands in its place if that is nowhere."""
    importlib.invalidate_caches()
    found = {name: PathFinder.find_spec(name) for name in names}
    return {name: (spec and spec.origin) or (name in sys.modules) for name, spec in found.items()}


def _states(files: Iterable[str]) -> _States:
    found: _States = {}
    for file in files:
        try:
            about = os.stat(file)  # noqa: PTH116 (there are thousands, and strings are faster)
            found[file] = about.st_ctime, about.st_ino, about.st_size
        except OSError:
            found[file] = None
    return found


def _installed() -> _States:
    """Libraries ask which distributions there are, without importing them."""
    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return _states(
        str(one) for folder in folders for kind in ("*-info", "*.pth") for one in folder.glob(kind)
    )


def _borrowed_by(early: Collection[str]) -> list[tuple[dict[str, object], str, object]]:
    """Where each function or class stands that an early module holds too, as after `from a import b`."""
    held = collections.Counter(id(one) for name in early for one in _names_in(name).values() if callable(one))
    return [
        (names, name, value)
        for module in list(sys.modules)
        for names in [_names_in(module)]
        for name, value in names.items()
        if held[id(value)] > (module in early)
    ]


def _names_in(module: str) -> dict[str, object]:
    return getattr(sys.modules[module], "__dict__", {})
