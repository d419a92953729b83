"""Line coverage of the stack in one process.

What runs at import counts too. A parent that imports the stack and then forks measures that with no
`data_file`; each of its ranks inherits those lines, and writes them with its own.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_lines: dict[str, set[int]] = {}
_running: list[tuple[Any, str | None]] = []


def start(sources: Sequence[str], data_file: str | None) -> None:
    try:
        import coverage
    except ImportError:
        raise ModuleNotFoundError(
            "No module named 'coverage', which stack coverage needs in the interpreter under test",
            name="coverage",
        ) from None
    places = [re.sub(r"[][*]", "?", os.path.realpath(source)) for source in sources]  # these are patterns
    include = [pattern for place in places for pattern in (place, f"{place}/*")]
    measure = coverage.Coverage(data_file=None, config_file=False, include=include)
    measure.set_option("run:disable_warnings", ["no-data-collected", "already-imported", "trace-changed"])
    measure.start()
    _running.append((measure, data_file))


def stop() -> None:
    """Does nothing unless `start` was called."""
    if not _running:
        return
    measure, data_file = _running.pop()
    measure.stop()
    data = measure.get_data()
    for file in data.measured_files():
        _lines.setdefault(file, set()).update(data.lines(file) or ())
    data.erase()  # closes its database, which must not cross a fork
    if data_file:
        lines = {file: sorted(numbers) for file, numbers in _lines.items()}
        Path(data_file).write_text(json.dumps({"format": 1, "lines": lines}), "utf-8")
