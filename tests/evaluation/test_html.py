import math
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from streamrec.errors import StreamrecError
from streamrec.evaluation.html import Bar, Line, Page, Table

MARKUP = '"><script>alert(1)</script>&'


def body_of(page):
    html = page.render().replace("xlink:href", "href")
    return ElementTree.fromstring(html[html.index("<body>") : html.index("</html>")])


def page_of(text):
    page = Page(text)
    page.paragraph(text)
    page.table(Table([text], [[text]], text))
    page.bar_plot(text, [Bar(text, 1, (0.5, 2))])
    page.line_plot(text, [Line(text, [1, 2], [3, 4])], text, text, log_x=True)
    return page


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [MARKUP, r"from $5 to $\x{", "$x^2$", "東京"])
def test_text_stays_text_everywhere(text):
    body = body_of(page_of(text))
    assert not list(body.iter("script"))
    assert [next(body.iter(tag)).text for tag in ("h1", "h2", "p", "th", "td", "figcaption")] == [text] * 6
    assert [label.text for label in body.iter("text")].count(text) == 4
    assert [(plot.get("role"), plot.get("aria-label")) for plot in body.iter("svg")] == [("img", text)] * 2


def test_a_page_refers_to_nothing_outside_itself_and_is_the_same_each_time():
    html = page_of("a").render()
    assert set(re.findall(r'(?:href="|src="|url\()(.)', html)) == {"#"} and "://" not in html
    assert html == page_of("a").render()


def test_bars_are_as_long_as_their_values():
    page = Page("")
    page.bar_plot("", [Bar("a", 0.3, (0.2, 0.4)), Bar("b", 0.1), Bar("c", math.nan)])
    bars = [path.get("d").split() for path in body_of(page).iter("path") if path.get("style", "").startswith("fill: #")]
    long, short = (float(corners[4]) - float(corners[1]) for corners in bars)
    assert long == pytest.approx(3 * short, rel=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0, 0], [-2, -2], [1e-9, 1e9], [-1, 1], [math.inf, 5]])
@pytest.mark.parametrize("log_x", [False, True])
def test_points_fall_inside_the_plot(values, log_x):
    page = Page("")
    page.line_plot("", [Line("a", [4, 4], values)], "", "", log_x)
    (plot,) = body_of(page).iter("svg")
    width, height = map(float, plot.get("viewBox").split()[2:])
    points = plot.findall(".//g[@clip-path]/use")
    assert len(points) == sum(map(math.isfinite, values))
    assert all(0 <= float(point.get("x")) <= width and 0 <= float(point.get("y")) <= height for point in points)


def test_matplotlib_loads_only_for_a_plot_and_is_quiet_whatever_its_own_settings(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nno.such.key: 1\n")
    program = """
import sys
from streamrec.evaluation.html import Bar, Page
page = Page("")
assert "matplotlib" not in sys.modules
page.bar_plot("", [Bar("a", 1)])
assert ">a</text>" in page.render() and "matplotlib.pyplot" not in sys.modules
"""
    unusable = str(tmp_path / "matplotlibrc" / "cache")
    environment = os.environ | {"MATPLOTLIBRC": str(tmp_path), "MPLCONFIGDIR": unusable}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_unwritable_report_is_one_clear_error(tmp_path):
    with pytest.raises(StreamrecError, match="cannot write the report"):
        Page("").write(tmp_path / "missing" / "report.html")
