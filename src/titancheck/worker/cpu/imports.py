"""Adapts a module when someone else imports it, so that the stack keeps its own order of patching."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec
from types import ModuleType

Context = Callable[[ModuleType], AbstractContextManager[None]]


def around_import(pattern: str, context: Context) -> None:
    """Run the body of each module whose name matches inside `context(module)`. None need exist."""
    sys.meta_path.insert(0, _Finder(pattern, context))


@dataclass
class _Finder:
    pattern: str
    context: Context
    searching: bool = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.searching or not fnmatchcase(name, self.pattern):
            return None
        self.searching = True  # other hooks may ask every finder in turn, as this one does
        try:
            found = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            if module.__name__ != name:  # some loaders serve many modules
                return execute(module)
            with self.context(module):
                return execute(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
