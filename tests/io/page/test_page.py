import datetime

import numpy as np
import polars as pl
import pytest

from trimtab.io.page import Chart, DataTable, Facts, Heading, Map, Text, Verdict, write_page

HOSTILE = "</script><script>alert(1)</script><a href='x'>&amp;</a>"


def test_a_page_draws_sorts_filters_and_keeps_text_as_text(tmp_path, browser):
    units = pl.DataFrame({"unit": [HOSTILE, *(f"c{n}" for n in range(1, 30_000))], "gain": np.arange(30_000) / 1e4})
    times = pl.datetime_range(datetime.date(2024, 1, 1), datetime.date(2024, 1, 3), "1d", time_zone="UTC", eager=True)
    line = {"x": times, "y": np.array([1, 2, np.nan], np.float32), "name": HOSTILE, "showlegend": True}
    blocks = [
        Verdict(HOSTILE, "Detail", "good"),
        Facts({HOSTILE: HOSTILE, "Units": 30_000}),
        Heading(HOSTILE),
        Text(HOSTILE),
        Chart({"data": [line]}, HOSTILE, "Caption"),
        Chart({"data": [{"type": "bar", "x": ["a", "b"], "y": [np.int64(1), 2]}]}, "Bars", wide=False),
        DataTable(units.with_columns(pl.col("gain").replace(0.0005, None)), "Units", formats={"gain": "+.2%"}),
    ]
    write_page(tmp_path / "report.html", HOSTILE, blocks)
    page = browser(tmp_path / "report.html", screenshot=tmp_path / "report.png")

    assert page.title() == HOSTILE
    for place in (".verdict strong", "h2", "dd", ".text p", ".legendtext", "td"):
        assert page.locator(place).first.text_content() == HOSTILE
    assert page.locator("a").count() == 0
    assert page.locator(".scatterlayer .point").count() == 2
    assert page.locator(".count").text_content() == "1 to 25 of 30,000"

    page.click("th:has-text('gain')")
    page.click("th:has-text('gain')")
    assert page.locator("tbody tr").first.locator("td").all_text_contents() == ["c29999", "+299.99%"]
    page.fill("input", "C1234")
    assert page.locator("td:first-child").all_text_contents() == [*(f"c1234{n}" for n in range(9, -1, -1)), "c1234"]
    page.fill("input", "")
    page.click("text=Next")
    assert page.locator("td").first.text_content() == "c29974"

    for width, fitted in ((1, "<= 100"), (900, "> 700")):
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(f"() => document.querySelector('.main-svg').clientWidth {fitted}")


@pytest.fixture(scope="module")
def wide_page(tmp_path_factory):
    """Charts above a table of 60 rows that is far wider than the window."""
    path = tmp_path_factory.mktemp("page") / "report.html"
    knobs = {f"knob_{number}": np.arange(60) - 30.0 for number in range(30)}
    table = pl.DataFrame({"unit": [f"c{n}" for n in range(60)], **knobs})
    labels = {"knob_0": pl.Series([f"{99 - n} → {n - 30}" for n in range(60)])}
    figure = {"data": [{"y": [1, 3, 2], "name": f"a long name for line {n}"} for n in range(5)]}
    charts = [Chart(figure, wide=wide) for wide in (True, False, False, False, True)]
    write_page(path, "Plan", [Heading("Charts"), *charts, Heading("Units"), DataTable(table, labels=labels)])
    return path


def test_on_a_desktop(wide_page, browser):
    page = browser(wide_page)
    presses = 0
    while not page.evaluate("document.activeElement.type === 'search'") and presses < 20:
        page.keyboard.press("Tab")
        presses += 1
    assert presses == 4  # after the search's and the two sections' buttons
    page.click("h1")
    page.keyboard.type("/c5")
    assert page.inner_text(".count") == "1 to 11 of 11"
    page.fill("input", "")

    for expected in ("99 → -30", "40 → 29"):
        page.get_by_role("button", name="knob_0").press("Enter")
        assert page.locator("td").nth(1).inner_text() == expected

    page.locator(".scroll").evaluate("box => box.scrollLeft = 5000")
    name, box = page.locator("td").first.bounding_box(), page.locator(".scroll").bounding_box()
    assert page.locator("td").nth(1).bounding_box()["x"] < 0 and name["x"] == pytest.approx(box["x"], abs=1)

    page.hover(".chart")
    tools, legend = (page.locator(each).first.bounding_box() for each in (".modebar", ".legend"))
    assert tools["x"] >= legend["x"] + legend["width"]


def test_print_has_every_row_and_column_and_whole_charts(wide_page, browser):
    page = browser(wide_page)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert set(page.locator(".printed th").all_text_contents()) == {"unit", *(f"knob_{n}" for n in range(30))}
    assert set(page.eval_on_selector_all(".printed tbody", "all => all.map(body => body.rows.length)")) == {60}
    edges = """all => Math.max(...all.map(
        each => each.getBoundingClientRect().right - each.closest('section').getBoundingClientRect().right))"""
    assert page.eval_on_selector_all(".printed table, .main-svg", edges) <= 0
    assert page.locator("main").bounding_box()["width"] < 700
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("tbody tr").count() == 25
    assert page.locator(".main-svg").first.bounding_box()["width"] > 1000


def test_on_a_phone_a_swipe_scrolls(wide_page, browser):
    page = browser(wide_page, phone=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".modebar:visible").count() == 0
    axes = "document.querySelector('.js-plotly-plot').layout.yaxis.range"
    before, plot = page.evaluate(axes), page.locator(".nsewdrag").first.bounding_box()
    session = page.context.new_cdp_session(page)
    points = [[{"x": 200, "y": plot["y"] + plot["height"] - 5 - 15 * step}] for step in range(10)]
    for kind, touches in zip(["touchStart", *["touchMove"] * 9, "touchEnd"], [*points, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    page.wait_for_function("scrollY > 50", timeout=10_000)
    assert page.evaluate(axes) == before


def test_a_map_is_coloured_clicked_and_walked(tmp_path, browser):
    """Two bands face north on the middle mast, and one unit has no position."""
    names = ["low band", "high band", "south", "west", HOSTILE, "lost"]
    x, y = np.array([0, 0, 0, -1, 1, np.nan]), np.zeros(6)
    layers = pl.DataFrame({"gain": [0.2, -0.2, 0, 0, 0, 0], "arm": ["hold", "plan", None, None, None, HOSTILE]})
    details = pl.DataFrame({"gain": layers["gain"], "tilt": [None, "4 → 6", None, None, None, None]})
    azimuth, pairs = np.array([0, 0, 180, np.nan, np.nan, 0]), np.array([[1, 4], [1, 5]])
    write_page(
        tmp_path / "map.html", "Plan", [Map(names, x, y, azimuth, 1, layers, details, pairs, formats={"gain": "+.0%"})]
    )
    page = browser(tmp_path / "map.html")
    box = page.locator("canvas").bounding_box()

    def colour(up):
        read = "(c, up) => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2 - 2 * up, 1, 1).data]"
        red, _, blue, _ = page.eval_on_selector("canvas", read, up)
        return "blue" if blue > red + 50 else "orange" if red > blue + 50 else "grey"

    def click(up):
        page.click("canvas", position={"x": box["width"] / 2, "y": box["height"] / 2 - up})
        return page.locator("aside :is(h4, b, button)").all_inner_texts()

    assert [colour(up) for up in (15, 31, -20)] == ["blue", "orange", "grey"]
    assert click(31) == ["high band", "-20%", "4 → 6", "Neighbours", HOSTILE, "lost"]
    page.click("aside button")
    assert page.inner_text("aside h4") == HOSTILE
    assert click(15) == ["low band", "+20%"]
    for key, name in [("ArrowDown", "south"), ("ArrowLeft", "west")]:
        page.keyboard.press(key)
        assert page.inner_text("aside h4") == name
    page.select_option("select", "arm")
    assert page.locator(".key span").all_inner_texts() == [HOSTILE, "hold", "plan"]
    assert colour(15) == "orange"
