"""Line coverage of the stack, combined over the ranks, launches and cases that measured it."""

import json
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from titancheck.files import fresh_folder

FOLDER = "stack_coverage"
Lines = dict[str, set[int]]  # by the file's name from its package down


def data_files(case_folder: Path) -> list[Path]:
    return sorted(case_folder.glob("runs/*/coverage.rank*"))


def read_lines(written: Iterable[Path], files: Mapping[str, Path]) -> Lines:
    """What these ranks executed of `files`. A cached reference may have run from another copy of them."""
    lines: Lines = {}
    names: dict[str, str | None] = {str(path.resolve()): name for name, path in files.items()}
    for data_file in written:
        try:
            measured = json.loads(data_file.read_bytes())["lines"]
        except ValueError:
            continue  # the rank was killed as it wrote, so its case has failed
        for path, numbers in measured.items():
            if path not in names:
                tails = ("/".join(path.split("/")[cut:]) for cut in range(path.count("/") + 1))
                names[path] = next((tail for tail in tails if tail in files), None)
            if name := names[path]:
                lines.setdefault(name, set()).update(numbers)
    return lines


def write_html(lines: Lines, files: Mapping[str, Path], folder: Path) -> float:
    """Render all of `files`, whether any line of them ran or not. Returns the percentage that ran."""
    import coverage

    fresh_folder(folder)
    report = coverage.Coverage(data_file=folder / "coverage.sqlite", config_file=False)
    report.get_data().add_lines({str(path.resolve()): lines.get(name, ()) for name, path in files.items()})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about files that do not parse, and so never ran
        return report.html_report(
            directory=str(folder), title="The stack", ignore_errors=True, skip_empty=True
        )
