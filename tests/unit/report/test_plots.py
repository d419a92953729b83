import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.checks.verdict import Verdict
from titancheck.report import page, plots
from titancheck.report.model import CaseResult, Results, Span

NUMBERS = st.floats(width=32) | st.sampled_from([0.0, "NaN", "Infinity"])


def points(svg, style):
    paths = [node.get("d") for node in ElementTree.fromstring(svg).iter("path") if node.get("class") == style]
    return [(float(x), float(y)) for path in paths for x, y in re.findall(r"[ML]([\d.]+) ([\d.]+)", path)]


def test_errors_lie_on_their_side_of_the_tolerance():
    chart = plots.errors({"exact": [0, 1e-4], "fine": [1e-6, 1e-4], "bad": [0.5, 1e-4], "nan": ["NaN", 1e-4]})
    ((_, limit),) = points(chart.svg, "limit")
    assert [y > limit for _, y in points(chart.svg, "dots within")] == [True, True]
    assert [y < limit for _, y in points(chart.svg, "dots over")] == [True, True]
    assert [row[0] for row in chart.rows[1:]] == ["nan", "bad", "fine"]


def test_a_long_curve_keeps_its_spike():
    values = [9.0 if step == 4321 else 1.0 for step in range(10_000)]
    line = points(plots.curves({"case": {"steps": range(10_000), "values": values}}).svg, "line s0")
    assert len(line) <= plots.MOST_POINTS + 2
    assert len({y for _, y in line}) == 2


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS), min_size=1, max_size=5))
def test_any_numbers_are_drawn_inside_the_chart(rows):
    data = {
        "curves": {"case": {"steps": list(range(len(rows))), "values": [row[0] for row in rows]}},
        "errors": {str(n): row[:2] for n, row in enumerate(rows)},
        "scores": {str(n): {"after": row} for n, row in enumerate(rows)},
    }
    for chart in plots.charts(data):
        for path in ElementTree.fromstring(chart.svg).iter("path"):
            assert not re.search(r"nan|inf|[MLHV]-", path.get("d"))


def test_timeline_has_a_lane_a_device():
    cases = [CaseResult("a", "passed", spans=(Span("run", 10, 12, (0, 1)),))]
    cases += [CaseResult("b", "failed", spans=(Span("run", 12, 14, (1,)),))]
    first, second = (
        ElementTree.tostring(a) for a in ElementTree.fromstring(plots.timeline(cases, "npu")).iter("a")
    )
    (start, lane_0), (_, lane_1) = points(first, "")
    ((later, lane),) = points(second, "")
    assert later > start
    assert lane == lane_1 != lane_0


def test_data_that_cannot_be_drawn_is_said_so(tmp_path):
    case = CaseResult("a", "passed", checks=(Verdict("mine", "passed", "", data={"errors": ["text"]}),))
    assert "could not be drawn" in page.render(Results("s", cases=(case,)), tmp_path)
