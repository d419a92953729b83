"""A case's footprint: the files of the stack that it imported, and those whose functions it ran."""

import ast
import functools
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

from titancheck.files import write_atomic
from titancheck.plan import syntax
from titancheck.plan.fingerprint import Fingerprint
from titancheck.strict import adapter

FORMAT = 2


@dataclass(frozen=True)
class Outline:
    """A Python file, as import sees it and as calls do."""

    digest: str
    at_import: str  # a digest of all but the bodies of functions
    body_lines: frozenset[int]


@dataclass(frozen=True)
class Footprint:
    """Files are named from their package down, so a footprint holds for any copy of the stack."""

    fingerprint: Fingerprint
    traced: bool  # coverage saw every process
    ran: Mapping[str, str]  # Outline.digest at that time
    imported: Mapping[str, str]  # Outline.at_import at that time


@functools.lru_cache(maxsize=2048)
def outline(code: bytes) -> Outline:
    digest = hashlib.sha256(code).hexdigest()
    try:
        tree = syntax.parse(code)
    except (SyntaxError, ValueError):
        return Outline(digest, digest, frozenset(range(code.count(b"\n") + 2)))
    lines: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            lines.update(range(node.body[0].lineno, (node.end_lineno or node.lineno) + 1))
            node.body.clear()
    return Outline(digest, hashlib.sha256(ast.dump(tree).encode()).hexdigest(), frozenset(lines))


def stack_files(sources: Sequence[Path]) -> dict[str, Path]:
    """Every Python file of the stack, by its name in a footprint."""
    return {
        file.relative_to(source.parent).as_posix(): file
        for source in sources
        for file in ([source] if source.is_file() else source.rglob("*.py"))
        if file.is_file()
    }


def footprint_of(
    fingerprint: Fingerprint, traced: bool, executed: Mapping[str, Collection[int]], code: Mapping[str, bytes]
) -> Footprint:
    """`executed` and `code` hold lines and text by file name."""
    outlines = {name: outline(code[name]) for name in executed}
    ran = {
        name: one.digest for name, one in outlines.items() if not one.body_lines.isdisjoint(executed[name])
    }
    return Footprint(fingerprint, traced, ran, {name: one.at_import for name, one in outlines.items()})


def load_footprint(path: Path) -> Footprint | None:
    """None unless it is there and sound, for a case without a footprint is simply run."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == FORMAT:
            return cast(Footprint, adapter(Footprint).validate_python(stored))
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def save_footprint(path: Path, footprint: Footprint) -> None:
    write_atomic(path, json.dumps({"format": FORMAT, **asdict(footprint)}))
