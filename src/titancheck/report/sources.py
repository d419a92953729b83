"""Finds the results that `titancheck report` is to merge."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.files import OWNER_MARK
from titancheck.report import store
from titancheck.report.merge import holds_results, read_suite
from titancheck.report.model import Results

_NO_SUITES = ("on_base", "coverage", "stack_coverage", "__pycache__")


def find_results(folders: Sequence[Path], out: Path | None) -> dict[Path, Results]:
    """By folder. One in which a run left no results stands as an unfinished suite."""
    parts: dict[Path, Results] = {}
    for given in folders:
        folder = (given.parent if given.name == store.FILE_NAME and given.is_file() else given).resolve()
        if not (folder.is_dir() and _leads_to_results(folder)):
            raise UsageError(f"{given} holds no {store.FILE_NAME}. Name the output folder of a run.")
        found = dict(_below(folder, out and out.resolve()))
        # An earlier merge of these same folders is out of date.
        parts |= {
            place: results
            for place, results in found.items()
            if not any((place / source).resolve() in found for source in results.merged_from)
        }
    return parts


def _below(folder: Path, out: Path | None) -> Iterator[tuple[Path, Results]]:
    inner = [one for one in _subfolders(folder) if one != out or not _is_merged_or_new(one)]
    if holds_results(folder):
        results = read_suite(folder)
        others = [one for one in inner if not (one / OWNER_MARK).exists() and _leads_to_results(one)]
        if others and not results.merged_from and not all(map(_is_merged_or_new, others)):
            raise UsageError(
                f"{folder} holds the results of a run, and {others[0].name} in it those of another. "
                "Name the folders that are meant, or remove the older results."
            )
        if not (others and results.merged_from):
            yield folder, results
            return
    for one in inner:
        if _leads_to_results(one):
            yield from _below(one, out)
        else:
            yield one, Results(one.name, problems=("its folder holds no results",))


def _subfolders(folder: Path) -> list[Path]:
    found = (
        one for one in folder.iterdir() if one.is_dir() and one.resolve() not in (folder, *folder.parents)
    )
    return sorted(one.resolve() for one in found if one.name not in _NO_SUITES and one.name[0] != ".")


def _leads_to_results(folder: Path, depth: int = 4) -> bool:
    return holds_results(folder) or (
        depth > 0 and any(_leads_to_results(one, depth - 1) for one in _subfolders(folder))
    )


def _is_merged_or_new(folder: Path) -> bool:
    return bool(read_suite(folder).merged_from) if holds_results(folder) else not _leads_to_results(folder)
