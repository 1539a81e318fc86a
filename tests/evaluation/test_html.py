import math
from xml.etree import ElementTree

import pytest

from streamrec.errors import StreamrecError
from streamrec.evaluation.html import Bar, Line, Page

HOSTILE = '"><script>alert(1)</script>&'


def body_of(page):
    html = page.render()
    return ElementTree.fromstring(html[html.index("<body>") : html.index("</html>")])


def test_text_stays_text_everywhere():
    page = Page(HOSTILE)
    page.heading(HOSTILE)
    page.paragraph(HOSTILE)
    page.table([HOSTILE], [[HOSTILE]])
    page.bar_plot(HOSTILE, [Bar(HOSTILE, 1)])
    page.line_plot(HOSTILE, [Line(HOSTILE, [1, 2], [3, 4])], HOSTILE, HOSTILE)
    assert "<script" not in page.render()
    assert body_of(page).find("p").text == HOSTILE


def test_bars_are_as_long_as_their_values():
    page = Page("")
    page.bar_plot("", [Bar("a", 0.3, (0.2, 0.4)), Bar("b", 0.1), Bar("c", math.nan)])
    long, short = (float(bar.get("width")) for bar in body_of(page).iter("rect"))
    assert long == pytest.approx(3 * short, rel=0.01)


@pytest.mark.parametrize("values", [[0, 0], [-2, -2], [1e-9, 1e9], [-1, 1], [math.inf, 5]])
@pytest.mark.parametrize("log_x", [False, True])
def test_points_fall_inside_the_plot(values, log_x):
    page = Page("")
    page.line_plot("", [Line("a", [4, 4], values, [(math.nan, math.nan)] * 2)], log_x=log_x)
    points = list(body_of(page).iter("circle"))
    assert len(points) == sum(map(math.isfinite, values))
    assert all(0 <= float(point.get("cx")) <= 760 and 0 <= float(point.get("cy")) <= 280 for point in points)


def test_unwritable_report_is_one_clear_error(tmp_path):
    with pytest.raises(StreamrecError, match="cannot write the report"):
        Page("").write(tmp_path / "missing" / "report.html")
