"""Where modules would be imported from, and their versions. It imports none of them."""

import importlib.machinery
import importlib.util
import re
import sys
from pathlib import Path

from .protocol import Survey, Surveyed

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


def answer(question: Survey) -> Surveyed:
    paths = {module: locate(module) for module in question.modules}
    packages = {name: (version_of(path), str(path)) for name, path in paths.items() if path}
    infos = (info for entry in reversed(sys.path) for info in Path(entry).glob("*-*.dist-info"))
    installed = dict(info.name.removesuffix(".dist-info").rsplit("-", 1) for info in infos)
    return Surveyed(".".join(map(str, sys.version_info[:3])), packages, installed)
