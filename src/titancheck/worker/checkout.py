"""The checkout of a trainer that holds a folder. Its code is tested, from a subfolder too."""

from pathlib import Path

PACKAGES = ("torchtitan_npu", "torchtitan")


def root_of(folder: Path) -> Path | None:
    """The nearest folder, from this one up, that holds a trainer's package."""
    return next((one for one in (folder, *folder.parents) if package_in(one)), None)


def package_in(root: Path) -> str | None:
    # Not __init__.py alone: a folder of patches or of tests may have a trainer's name.
    return next((name for name in PACKAGES if (root / name / "train.py").is_file()), None)


def import_path(folder: Path) -> list[str]:
    """What comes first on a rank's path: as under `python -m` the working directory, then its checkout."""
    root = root_of(folder)
    if root is None:
        return [str(folder)]
    # Inside the package, files such as tools/logging.py would shadow the standard library.
    inside = any(folder.is_relative_to(root / name) for name in PACKAGES)
    return [str(root)] if inside or folder == root else [str(folder), str(root)]
