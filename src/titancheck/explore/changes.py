"""--changed-since: the features whose code changed come first."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.explore.space import Space
from titancheck.runner.checkout import checkouts_knowing

FIRST = 100  # times its weight
_DEFINITION = re.compile(r"\s*(def|class) ")


def changed_first(space: Space, sources: Sequence[Path], ref: str) -> tuple[Space, list[str]]:
    text = "\n".join(_changed_lines(sources, ref))
    names = [name for name, one in space.features.items() if re.search(one.code, text, re.IGNORECASE)]
    features = (
        replace(one, weight=one.weight * FIRST) if name in names else one
        for name, one in space.features.items()
    )
    return Space(features, space.most_ranks), names


def _changed_lines(sources: Sequence[Path], ref: str) -> Iterator[str]:
    """With each file's path, the definition above each change, and the names that the file registers."""
    checkouts = checkouts_knowing(sources, ref)
    if not checkouts:
        raise UsageError(
            "--changed-since needs the stack in a git checkout. Run it in one, or leave that out."
        )
    for checkout in checkouts:
        commit = checkout.commit(ref, "--changed-since")
        for path in checkout.changed_since(commit):
            if path.suffix != ".py" or not any(map(path.is_relative_to, checkout.sources)):
                continue
            sides = checkout.content(commit, path), path.read_bytes() if path.is_file() else None
            old, new = ((side or b"").decode(errors="replace").splitlines() for side in sides)
            yield path.relative_to(checkout.root).as_posix()
            yield from (line for line in new if line.startswith("@register"))
            for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
                if kind != "equal":
                    yield from (
                        *old[start:end],
                        *new[first:last],
                        *[*filter(_DEFINITION.match, new[:first])][-1:],
                    )
