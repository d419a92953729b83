"""`python survey.py MODULE...` prints where each would be imported from, and its version. It imports none."""

import os
import sys

if __name__ == "__main__":
    # As under `python -m`, the working directory comes first; our own modules must shadow nothing.
    HERE = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != HERE]

import importlib.machinery
import importlib.util
import json
import re
from pathlib import Path

UNKNOWN = "0+unknown"
_ASSIGNED = re.compile(r"""^(?:__version__|version)\s*(?::\s*str\s*)?=\s*["'](\d[^"']*)["']""", re.MULTILINE)


def locate(module: str) -> Path | None:
    """The top-level package's folder, or the module's file; None unless all of `module` is there."""
    top, *rest = module.split(".")
    spec = first = importlib.util.find_spec(top)
    for part in rest:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    if not first or not spec or not spec.origin or not spec.has_location:
        return None
    if first.submodule_search_locations:
        return Path(next(iter(first.submodule_search_locations))).absolute()
    return Path(spec.origin).absolute()


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""


def _installed(path: Path) -> str | None:
    found = sorted(path.parent.glob(f"{path.stem}-*.dist-info"), key=lambda info: info.stat().st_mtime)
    return found[-1].name[len(path.stem) + 1 : -len(".dist-info")] if found else None


def _declared(path: Path) -> str | None:
    for source in (path / "version.py", path / "__init__.py", path):
        assigned = _ASSIGNED.search(_text(source))
        if assigned:
            return assigned[1]
    project = _text(path.parent / "pyproject.toml")
    if re.search(rf"""^name\s*=\s*["']{path.stem.replace("_", "[-_]")}["']""", project, re.MULTILINE):
        assigned = _ASSIGNED.search(project)
        return assigned[1] if assigned else _text(path.parent / "assets" / "version.txt").strip()
    return None


def _copied(path: Path) -> str | None:
    """A bare copy names no version. It has an installed one's if nine files in ten are the same."""
    files = list(path.rglob("*.py"))
    for entry in sys.path:
        original = Path(entry) / path.name
        version = _installed(original)
        if version and files:
            same = sum(_text(file) == _text(original / file.relative_to(path)) for file in files)
            if same >= 0.9 * len(files):
                return f"{version}{'.' if '+' in version else '+'}copy"
    return None


def version_of(path: Path) -> str:
    return _installed(path) or _declared(path) or _copied(path) or UNKNOWN


def survey(modules: list[str]) -> dict[str, object]:
    paths = {module: locate(module) for module in modules}
    return {
        "python": ".".join(map(str, sys.version_info[:3])),
        "packages": {name: [version_of(path), str(path)] for name, path in paths.items() if path},
    }


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    print("\n" + json.dumps(survey(sys.argv[1:])))
