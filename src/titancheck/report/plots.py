"""Charts as inline SVG. They hold only geometry: colours come from the page's style sheet."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from titancheck.report.clean import shorten
from titancheck.report.explain import duration
from titancheck.report.model import CaseResult

WIDTH, HEIGHT = 480, 190
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 12, 10, HEIGHT - 34
MOST_POINTS = 400
SERIES = 6  # colours in the style sheet


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: tuple[tuple[str, str], ...] = ()  # a CSS class and its meaning
    rows: tuple[tuple[str, ...], ...] = ()  # a table under the chart, headings first


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, about: int = 4, least_step: float = 1e-12) -> list[float]:
        if self.high <= self.low:
            return [self.low]
        rough = max((self.high - self.low) / (about + 1), least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def charts(data: Mapping[str, Any]) -> list[Chart]:
    """The charts for a verdict's data."""
    kinds: dict[str, Callable[[Any], Chart]] = {"curves": curves, "errors": errors, "scores": scores}
    return [draw(data[key]) for key, draw in kinds.items() if data.get(key)]


def curves(series: Mapping[str, Mapping[str, Sequence[Any]]]) -> Chart:
    lines = {
        label: [(float(x), _number(y)) for x, y in zip(curve["steps"], curve["values"], strict=True)]
        for label, curve in series.items()
    }
    steps = [step for line in lines.values() for step, _ in line] or [0.0]
    values = [value for line in lines.values() for _, value in line if math.isfinite(value)] or [0.0]
    margin = (max(values) - min(values)) * 0.08
    x = Scale(min(steps), max(steps), LEFT + 8, RIGHT - 8)
    y = Scale(min(values) - margin, max(values) + margin, BOTTOM, TOP)
    parts = [*_levels((y(v), f"{v:.6g}") for v in y.ticks()), _text((LEFT + RIGHT) / 2, HEIGHT - 3, "step")]
    parts += [_text(x(step), BOTTOM + 15, f"{step:g}") for step in x.ticks(6, least_step=1)]
    legend, broken = [], []
    # A reference goes first and is drawn wide, so that a curve that agrees with it does not hide it.
    for index, label in enumerate(sorted(lines, key=lambda label: not _is_reference(label))):
        style = "reference" if index == 0 and _is_reference(label) else f"s{index % SERIES}"
        points = _thin([point for point in lines[label] if math.isfinite(point[1])])
        path = "L".join(f"{x(step)} {y(value)}" for step, value in points)
        parts.append(_path(f"M{path}h0" if path else "", f"line {style}"))
        if len(points) <= 12:
            parts.append(_dots(((x(step), y(value)) for step, value in points), style))
        legend.append((style, label))
        broken += [(x(step), TOP) for step, value in lines[label] if not math.isfinite(value)]
    if broken:
        parts.append(_dots(broken, "over"))
        legend.append(("over", "not finite"))
    return Chart("Loss", _svg(parts, "Loss by step"), tuple(legend))


def errors(by_parameter: Mapping[str, Sequence[Any]]) -> Chart:
    rows = [(name, _number(pair[0]), _number(pair[1])) for name, pair in by_parameter.items()]
    powers = [math.log10(v) for _, *pair in rows for v in pair if 0 < v < math.inf] or [0.0]
    low, high = math.floor(min(powers) - 0.3), math.ceil(max(powers) + 0.3)
    x, y = Scale(-0.5, len(rows) - 0.5, LEFT, RIGHT), Scale(low, high, BOTTOM, TOP)

    def height(value: float) -> float:
        return BOTTOM if value <= 0 else y(math.log10(value)) if math.isfinite(value) else TOP

    limit = "".join(f"V{height(tolerance)}H{x(i + 0.5)}" for i, (_, _, tolerance) in enumerate(rows))
    within = [(x(i), height(error)) for i, (_, error, tolerance) in enumerate(rows) if error <= tolerance]
    over = [(x(i), height(error)) for i, (_, error, tolerance) in enumerate(rows) if not error <= tolerance]
    parts = [
        *_levels((y(power), f"1e{power:.0f}") for power in y.ticks(5, least_step=1)),
        _path(f"M{LEFT} {height(rows[0][2])}{limit}", "limit"),
        _dots(within, "within"),
        _dots(over, "over"),
        _text((LEFT + RIGHT) / 2, BOTTOM + 18, f"{len(rows)} parameters"),
    ]
    legend = [("within", f"{len(within)} within"), ("over", f"{len(over)} over"), ("limit", "tolerance")]
    worst = sorted(rows, key=lambda row: -_excess(row[1], row[2]))[:3]
    table = [(name, f"{error:.2e}", f"{tolerance:.2e}") for name, error, tolerance in worst]
    title = "Relative error by parameter"
    return Chart(title, _svg(parts, title), tuple(legend), (("worst", "error", "tolerance"), *table))


def scores(by_metric: Mapping[str, Mapping[str, Any]]) -> Chart:
    bars = {
        (metric, when): [_number(value) for value in score[when]]
        for metric, score in by_metric.items()
        for when in ("before", "after")
        if score.get(when)
    }
    limits = {m: float(s["threshold"]) for m, s in by_metric.items() if s.get("threshold") is not None}
    values = [
        v for v in (0.0, 1.0, *limits.values(), *(v for b in bars.values() for v in b)) if math.isfinite(v)
    ]
    x, bottom = Scale(min(values), max(values), 130, RIGHT - 30), TOP + 40 * len(by_metric)
    parts = [_path("".join(f"M{x(v)} {TOP}V{bottom}" for v in x.ticks()), "rule")]
    parts += [_text(x(v), bottom + 14, f"{v:.3g}") for v in x.ticks()]
    rows: list[tuple[str, ...]] = [("mean (interval)", "before", "after", "threshold")]
    for index, metric in enumerate(by_metric):
        top, cells = TOP + 40 * index + 5, []
        parts.append(_text(122, top + 19, shorten(metric, 21), "end"))
        for when, middle in (("before", top + 7), ("after", top + 23)):
            mean, low, high = bars.get((metric, when), [math.nan] * 3)
            cells.append(f"{mean:.2f} ({low:.2f} to {high:.2f})" if (metric, when) in bars else "")
            if math.isfinite(mean):
                parts.append(_path(f"M{x(0)} {middle}H{x(mean)}", f"bar {when}"))
            if math.isfinite(low + high):
                whisker = f"M{x(low)} {middle - 4}v8m0 -4H{x(high)}m0 -4v8"
                parts += [_path(whisker, "interval"), _text(x(high) + 5, middle + 4, f"{mean:.2f}", "start")]
        if metric in limits:
            parts.append(_path(f"M{x(limits[metric])} {top + 14}v19", "limit threshold"))
        rows.append((metric, *cells, f"{limits[metric]:g}" if metric in limits else ""))
    legend = (("before", "before"), ("after", "after"), ("interval", "interval"), ("limit", "threshold"))
    title = "Scores before and after"
    return Chart(title, _svg(parts, title, height=bottom + 20), legend, tuple(rows))


def timeline(cases: Sequence[CaseResult], unit: str) -> Markup:
    """A lane a device, and a block for each launch on it. A block links to `#case-<index>`."""
    launches = [(index, case, span) for index, case in enumerate(cases) for span in case.spans]
    lanes = sorted({(span.host, device) for _, _, span in launches for device in span.devices})
    if not lanes:
        return Markup()
    # Each host counts from its own first launch: a shard may have been rerun hours later.
    origins = {span.host: span.start for _, _, span in sorted(launches, key=lambda item: -item[2].start)}
    left, width, pitch = 130 if len(origins) > 1 else 60, 1080, 26 if len(lanes) <= 16 else 14
    x = Scale(0, max(max(span.end - origins[span.host] for _, _, span in launches), 0.1), left, width - 24)
    tops, bottom = {lane: n * pitch for n, lane in enumerate(lanes)}, len(lanes) * pitch
    parts = [_path("".join(f"M{x(t)} 0V{bottom + 3}" for t in x.ticks(8)), "rule")]
    parts += [_text(x(t), bottom + 16, f"{t:g} s") for t in x.ticks(8)]
    for (host, device), top in tops.items():
        lane = f"{shorten(host, 12)} {unit} {device}" if len(origins) > 1 else f"{unit} {device}"
        parts.append(_text(left - 8, top + pitch / 2 + 3, lane, "end"))
    for index, case, span in launches:
        start = x(span.start - origins[span.host])
        length = round(max(x(span.end - origins[span.host]) - start - 1, 0.6), 1)
        rows = [tops[span.host, device] for device in span.devices]
        blocks = [_path("".join(f"M{start} {top + 1}h{length}v{pitch - 3}h-{length}z" for top in rows), "")]
        if rows and length > 6.5 * min(len(case.name), 8) + 8:
            name = shorten(case.name, max(int((length - 8) / 6.5), 8))
            blocks.append(_text(start + 5, min(rows) + pitch / 2 + 3, name, "start"))
        about = f"{case.name} · {span.label} · {duration(span.end - span.start)}"
        link = Markup('<a href="#case-{}" class="{}"><title>{}</title>{}</a>')
        parts.append(link.format(index, case.status, about, Markup().join(blocks)))
    return _svg(parts, "Launches by device over time", width, bottom + 22)


def _is_reference(label: str) -> bool:
    return any(word in label for word in ("reference", "baseline", "unbroken"))


def _number(value: Any) -> float:
    return math.nan if value is None else float(value)  # results.json spells NaN as a string


def _excess(error: float, tolerance: float) -> float:
    return math.inf if math.isnan(error) else error / (tolerance or 1e-300)


def _thin(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Fewer points, but each stretch keeps its lowest and highest, so that a spike stays visible."""
    if len(points) <= MOST_POINTS:
        return points
    size = math.ceil(2 * len(points) / MOST_POINTS)
    stretches = [points[start : start + size] for start in range(0, len(points), size)]
    extremes = {pick(part, key=lambda point: point[1]) for part in stretches for pick in (min, max)}
    return sorted({points[0], points[-1], *extremes})


def _levels(levels: Iterable[tuple[float, str]]) -> list[Markup]:
    levels = list(levels)
    rules = _path("".join(f"M{LEFT} {y}H{RIGHT}" for y, _ in levels), "rule")
    return [rules, *(_text(LEFT - 6, y + 4, label, "end") for y, label in levels)]


def _dots(points: Iterable[tuple[float, float]], style: str) -> Markup:
    # One path with round caps: a node a point would slow a page of 1,000 cases.
    return _path("".join(f"M{x} {y}h0" for x, y in dict.fromkeys(points)), f"dots {style}")


def _path(commands: str, style: str) -> Markup:
    return Markup(f'<path class="{style}" d="{commands}"/>' if commands else "")


def _text(x: float, y: float, text: str, anchor: str = "middle") -> Markup:
    return Markup(f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{Markup.escape(text)}</text>')


def _svg(parts: Iterable[Markup], label: str, width: int = WIDTH, height: int = HEIGHT) -> Markup:
    return Markup(
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
    )
