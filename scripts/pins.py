"""Reads the pins: direct ones from pyproject.toml, all others from constraints.txt.

`python scripts/pins.py` rewrites constraints.txt from the interpreter that runs it.
"""

import re
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "constraints.txt"
_HEADER = """\
# The versions that build.sh installs of all that pyproject.toml does not pin itself.
# To renew: delete this file and .venv, run `ONLY_SFT_SMOKE=true sh build.sh -i`, then
# `.venv/bin/python scripts/pins.py`.
"""


def project() -> dict[str, Any]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def extra(name: str) -> list[str]:
    """With the requirements of the extras that it includes."""
    found = []
    for one in project()["project"]["optional-dependencies"][name]:
        included = re.fullmatch(r"titancheck\[(\w+)\]", one)
        found += extra(included[1]) if included else [one]
    return found


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def pinned() -> dict[str, str]:
    extras = project()["project"]["optional-dependencies"].values()
    return {name_of(one): one.partition("==")[2] for some in extras for one in some if "==" in one}


def installed() -> dict[str, str]:
    """Where a package is there twice, the one that `import` finds counts."""
    found = (one.metadata for one in reversed(list(metadata.distributions())))
    return {name_of(about["Name"]): about["Version"] for about in found if about and "Name" in about}


def needed() -> set[str]:
    """The installed packages that the project's requirements lead to."""
    from packaging.requirements import Requirement

    table, present = project()["project"], installed()
    todo = [*table["dependencies"], *(one for name in table["optional-dependencies"] for one in extra(name))]
    seen: set[tuple[str, str]] = set()
    while todo:
        wanted = Requirement(todo.pop())
        name = name_of(wanted.name)
        for chosen in ("", *wanted.extras):
            if name in present and (name, chosen) not in seen:
                seen.add((name, chosen))
                for line in metadata.requires(name) or ():
                    marker = Requirement(line).marker
                    if not marker or marker.evaluate({"extra": chosen}):
                        todo.append(line)
    return {name for name, _ in seen}


if __name__ == "__main__":
    versions = installed()
    names = sorted(needed() - pinned().keys())
    LOCK.write_text(_HEADER + "".join(f"{name}=={versions[name]}\n" for name in names), "utf-8")
