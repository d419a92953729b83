"""history.html: one offline file with no script. Equal statuses in a row are one shape, to open quickly."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from titancheck import __version__
from titancheck.files import write_own
from titancheck.report import explain, page
from titancheck.report.clean import clean_text
from titancheck.report.history import Track
from titancheck.report.write import PAGE_NAME, SIGNATURES, writing_to

FILE_NAME = "history.html"


@dataclass(frozen=True)
class _Stretch:
    status: str
    length: int
    title: str


@dataclass(frozen=True)
class _Spark:
    path: str
    last: str
    title: str


def write(tracks: Sequence[Track], runs: int, folder: Path) -> Path:
    environment = page.environment()
    environment.filters["clean"] = clean_text
    text = environment.get_template(FILE_NAME).render(
        tracks=tracks, runs=runs, stretches=_stretches, error=_error, cost=_cost, version=__version__
    )
    with writing_to(folder):
        write_own(folder / FILE_NAME, text, SIGNATURES[PAGE_NAME])
    return folder / FILE_NAME


def _stretches(track: Track) -> list[_Stretch]:
    found = []
    for status, pairs in itertools.groupby(
        zip(track.statuses, track.points, strict=True), lambda pair: pair[0]
    ):
        points = [point for _, point in pairs]
        ends = " to ".join(dict.fromkeys(f"{one.label} ({one.time})" for one in (points[0], points[-1])))
        found.append(_Stretch(status, len(points), f"{explain.status_words(status) or 'absent'}: {ends}"))
    return found


def _error(track: Track) -> _Spark | None:
    return _spark(track.trend("error"), "{:.0e}", least_span=2)


def _cost(track: Track) -> _Spark | None:
    """Counted where a run counted it, and otherwise timed."""
    counted = _spark(track.trend("operations"), "{:.3g} flop", least_span=0.1)
    return counted or _spark(track.trend("seconds"), "{:.1f} s", least_span=0.5)


def _spark(values: Sequence[float | None], form: str, least_span: float) -> _Spark | None:
    """On a logarithmic scale of at least `least_span` decades, so that noise stays flat."""
    known = {at: value for at, value in enumerate(values) if value}
    if not known:
        return None
    low, high = min(known.values()), max(known.values())
    middle = (math.log10(low) + math.log10(high)) / 2
    span = max(math.log10(high) - math.log10(low), least_span)
    places = [
        f"{100 * at / max(len(values) - 1, 1):.1f} {11 - 18 * (math.log10(value) - middle) / span:.1f}"
        for at, value in known.items()
    ]
    title = f"between {form.format(low)} and {form.format(high)}"
    return _Spark(f"M{'L'.join(places)}h0", form.format(known[max(known)]), title)
