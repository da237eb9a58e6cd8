import datetime

import numpy as np
import polars as pl

from trimtab.io.page import Chart, DataTable, Facts, Heading, Text, Verdict, write_page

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
