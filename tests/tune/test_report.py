"""The plan's report, drawn in a browser."""

import re
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from trimtab.tune.data.gather import gather
from trimtab.tune.plan import Plan
from trimtab.tune.planning.results import Curve, GuardrailOutlook, HeldOut, Interval, Proposal
from trimtab.tune.report import write_report
from trimtab.tune.spec.schema import Guardrail, load_spec

HOSTILE = "<script>alert(1)</script>"
MODES = ["<b>fair</b>", "greedy"]


def make_plan(units, total, changed=True, goal="max", resolved=True):
    """Every second unit goes from a tilt of 4 to 6, and to another power and mode."""
    rng = np.random.default_rng(0)
    spec = load_spec(
        {
            "unit": "cell",
            "time": "time",
            "static": ["lat", "lon", "azimuth"],
            "reward": {"column": "speed", "goal": goal},
            "guardrails": {"drops": {"goal": "min", "tolerance": 0.02}},
            "knobs": {
                "tilt": {"values": [0, 1, 2, 3, 4, 5, 6, 7, 80], "measured_in": "°"},
                "power": {"min": 0, "max": 1},
                "mode": {"choices": MODES},
            },
        }
    )
    names = [HOSTILE, *(f"cell {number}" for number in range(1, units))]
    columns = {"tilt": 4, "power": rng.random(units).round(3), "mode": MODES[0], "speed": 1.0, "drops": 0.1}
    site = np.arange(units) // 3
    columns |= {"lat": 60 + site // 100 / 100, "lon": 25 + site % 100 / 50, "azimuth": np.arange(units) % 3 * 120}
    log = gather(pl.DataFrame({"cell": names, "time": datetime(2026, 3, 2), **columns}), spec)
    moves = (np.arange(units) % 2 == 0) & changed
    gain = moves * rng.uniform(0, 0.2, units)
    curves = [
        Curve(values, values / 100, values / 100 - 0.01, values / 100 + 0.01, np.full(len(values), 1 / len(values)))
        for values in (np.array([*range(8), 80.0]), np.linspace(0, 1, 5), np.arange(2.0))
    ]
    predicted = rng.normal(size=units * changed)
    proposal = Proposal(
        np.where(moves[:, None], [6, 0.5, 1], log.current),
        gain,
        gain / 2,
        np.repeat(gain[:, None] / 3, 3, axis=1),
        ["it gains" if move else "no knob has a credible effect" for move in moves],
        total,
        curves,
        HeldOut("speed", predicted, predicted + rng.normal(size=len(predicted))),
        [GuardrailOutlook("drops", Interval(0.01, -0.03, 0.015 if resolved else 0.86), resolved)],
    )
    return Plan(proposal, spec, log, "default", None)


@pytest.mark.slow
def test_a_report_of_30000_units_draws_sorts_and_filters(browser, tmp_path):
    plan = make_plan(30_000, Interval(0.052, 0.04, 0.064))
    write_report(plan, tmp_path / "report.html")
    page = browser(tmp_path / "report.html")
    verdict = page.inner_text(".verdict.good")
    assert "Change 15,000 of 30,000 units: speed should rise by 5.2%." in verdict
    assert "+4.0% to +6.4%" in verdict
    assert "explain 50% of the variance" in page.inner_text("main")
    assert page.locator(".js-plotly-plot").count() == 3 + 3 + 1
    assert MODES[0] in page.locator(".xtick").all_text_contents()

    def first_row():
        return page.locator("tbody tr").first.locator("td").all_inner_texts()

    assert first_row()[0] == plan.table.sort("gain", descending=True, maintain_order=True)["cell"][0]
    page.click("th:has-text('gain')")
    assert first_row()[1] == "kept"
    page.fill("input[type=search]", "<script>")
    assert page.inner_text(".count") == "1 to 1 of 1"
    assert first_row()[0] == HOSTILE
    assert "4 → 6" in first_row()
    page.fill("input[type=search]", "")
    page.click("th:has-text('power')")
    powers = [float(text.split()[-1]) for text in page.locator("td:nth-last-child(3)").all_inner_texts()]
    assert powers == plan.table["power"].sort()[:25].to_list()

    assert page.locator("option").all_inner_texts()[-3:] == [f"change in {knob}" for knob in ("tilt", "power", "mode")]
    page.click("canvas")
    unit = plan.table.filter(cell=page.inner_text("aside h4")).row(0, named=True)
    assert ("4 → 6" in page.inner_text("aside")) == (unit["status"] == "changed")
    assert "network gain" in page.inner_text("aside")


def test_curves_have_titles_ticks_and_the_units_values(browser, tmp_path):
    write_report(make_plan(8, Interval(0.03, 0.01, 0.05), goal="min"), tmp_path / "report.html")
    tilt = browser(tmp_path / "report.html").locator(".js-plotly-plot").first
    assert tilt.locator(".xtitle, .y2title").all_text_contents() == ["tilt (°)", "change in speed"]
    assert tilt.locator(".xtick").all_text_contents() == [*"01234567", "80"]
    marks = tilt.evaluate("plot => plot.data.filter(trace => trace.name).map(({name, x, y}) => [name, x, y])")
    assert marks == [["planned", [4, 6], [-0.04, -0.06]], ["current", [4], [-0.04]]]


def test_an_unresolved_guardrail_leads_the_verdict(tmp_path):
    write_report(make_plan(4, Interval(0.03, 0.01, 0.05), resolved=False), tmp_path / "report.html")
    tone, lead = re.search('"verdict (.*?)"><strong>(.*?)<', (tmp_path / "report.html").read_text("utf-8")).groups()
    assert tone == "doubtful" and "drops may rise by up to 86.0%, where 2.0% is allowed" in lead


def test_what_was_not_learned_has_no_curve(tmp_path):
    plan = make_plan(4, Interval(0, 0, 0), changed=False)
    flat = [Curve(np.arange(2.0), *np.zeros((3, 2)), np.array(logged)) for logged in ([1, 0], [0.5, 0.5], [0.5, 0.5])]
    write_report(replace(plan, proposal=replace(plan.proposal, curves=flat)), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'class="chart' not in text
    assert "tilt: the log has one value only" in text and "power, mode: the log shows no clear effect" in text


def test_a_plan_with_no_change_says_why(browser, tmp_path):
    write_report(make_plan(1, Interval(0, 0, 0), changed=False), tmp_path / "report.html")
    page = browser(tmp_path / "report.html")
    assert "no knob has a credible effect" in page.inner_text(".verdict")
    assert "Current and planned" not in page.inner_text("main")


def test_a_guardrail_with_only_a_limit_is_described_by_it(tmp_path):
    plan = make_plan(4, Interval(0.03, 0.01, 0.05))
    spec = plan.spec.model_copy(update={"guardrails": {"drops": Guardrail(column="drops", goal="min", limit=0.25)}})
    write_report(replace(plan, spec=spec), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "lets no unit go above 0.25" in text and "The spec lets it" not in text


def test_a_doubtful_gain_in_a_reward_to_lower_reads_as_such(tmp_path):
    write_report(make_plan(4, Interval(0.03, -0.01, 0.07), goal="min"), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "speed should fall by 3.0%" in text
    assert "does not rule out a loss" in text
    assert 'class="verdict neutral"' in text
