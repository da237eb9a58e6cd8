import json

import numpy as np
import polars as pl
import pytest

from benchmarks.track.homes import EVENING, Habits, Homes, change, evening_cut
from trimtab.track import assign_tariffs
from trimtab.track.verification.estimation import Units, correct, student_95


def test_the_interval_holds_the_truth_however_biased_the_forecast():
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        size, before, withheld = rng.uniform(2, 8, 32), rng.normal(0, 0.04, 32), rng.permutation(32) < 4
        surprise = size * (0.2 + 0.5 * before + rng.normal(0, 0.06, 32) / np.sqrt(size) - 0.1 * ~withheld)
        fit = correct(
            Units(size, surprise, size * rng.uniform(-0.2, 0, 32), before, np.full(32, 1 / 8), withheld),
            controlled=False,
        )
        error = (surprise - (fit.bias + fit.slope * before - 0.1) * size)[~withheld].sum()
        held.append(abs(error) < student_95(fit.freedom) * np.sqrt(fit.variance))
    assert 0.925 < np.mean(held) < 0.975


@pytest.mark.slow
def test_customers_who_do_not_respond_are_found_out_whatever_the_model_believes(tmp_path, cli, browser):
    homes = Homes(2, Habits(stop_after=0, cut=0.4), past_days=150)
    tracker = homes.tracker(method={"response_memory": "36500d"})
    tracker.timeline.compiled = False
    homes.play(tracker, 30, lambda homes: evening_cut(homes, 0.3))
    tracker.save(tmp_path / "state")
    said = cli("track", "verify", "--state", tmp_path / "state", "--out", tmp_path / "out").out
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["promised"] < summary["delivered_low"] < 0 < summary["delivered_high"]
    assert "Alarm: Dear tariffs delivered less" in said
    assert 0 < summary["withheld"] == pl.read_csv(tmp_path / "out/events.csv")["withheld"].sum()
    assert browser(tmp_path / "out/report.html").locator(".js-plotly-plot").count() == 1


def test_delivery_is_measured_since_a_time_and_deciding_again_draws_no_new_lot():
    homes = Homes(0)
    tracker = homes.tracker()
    assert tracker.verify().summary["delivered"] is None
    homes.play(tracker, 10, evening_cut)
    played = homes.play(tracker, 50, evening_cut)
    summary = tracker.verify(since=played["time"][0]).summary
    assert summary["events"] == 50
    assert summary["delivered_low"] < change(played.filter(pl.col("High") > 0), "kwh", "unsteered")
    assert summary["delivered_high"] - summary["delivered_low"] < 0.08
    for _ in range(10):
        assert (
            len({tracker.decide(homes.periods(**evening_cut(homes, cut)))["withheld"].any() for cut in (0.1, 0.05)})
            == 1
        )
        homes.play(tracker, 1, evening_cut)


def test_delivery_is_shown_as_energy_and_on_the_customers_clock(tmp_path, browser):
    homes = Homes(0)
    tracker = homes.tracker(customers=50_000, clock="Asia/Tokyo")
    sent = homes.play(tracker, 24, evening_cut).filter(pl.col("High") > 0)
    delivery = tracker.verify()
    summary, true = delivery.summary, 50 * (sent["kwh"] - sent["unsteered"]).sum()
    assert summary["promised_mwh"] == pytest.approx((sent["expected_mw"] - sent["baseline_mw"]).sum())
    assert summary["delivered_low_mwh"] < true < summary["delivered_high_mwh"] < 0
    delivery.write(tmp_path / "out")
    text = browser(tmp_path / "out/report.html").inner_text("body")
    assert "MWh moved by dear tariffs" in text
    assert "2026-01-20 02:00" in text


def test_with_each_meters_readings_customers_are_held_out_in_place_of_events():
    homes, rng = Homes(0), np.random.default_rng(0)
    tracker, people = homes.tracker(), pl.DataFrame({"customer": [f"c{each}" for each in range(400)]})
    moved, withheld = [], 0
    for _ in range(14):
        shares = tracker.decide(homes.periods(**evening_cut(homes)))
        high = assign_tariffs(shares, people, tracker).table.drop("customer").cast(pl.String).to_numpy() == "High"
        unsteered = homes.unsteered[homes.day] * rng.gamma(50, 1 / 50, high.shape)
        load, withheld = unsteered * (1 - homes.cut * high), withheld + shares["withheld"].sum()
        times = homes.send(high.mean(axis=0)).select("time")
        tracker.observe(people.join(times, how="cross", maintain_order="left_right").with_columns(kwh=load.ravel()))
        moved.append([load[:, EVENING].sum(), unsteered[:, EVENING].sum()])
    summary, truth = tracker.verify().summary, np.divide(*np.sum(moved[1:], axis=0)) - 1
    assert (withheld, summary["control_days"]) == (0, 13)
    assert summary["delivered"] == pytest.approx(truth, abs=0.01)
    assert summary["delivered_high"] - summary["delivered_low"] < 0.025


def test_the_report_after_one_day_names_faults_and_other_shares(tmp_path, browser):
    homes = Homes(0)
    tracker = homes.tracker()
    tracker.decide(homes.periods(**evening_cut(homes)))
    readings = homes.send(np.zeros(24)).with_columns(Normal=1.0, High=0.0)
    readings[3, "kwh"] = 65535.0
    tracker.observe(readings)
    tracker.report(tmp_path / "report.html")
    page = browser(tmp_path / "report.html")
    assert "In 4 periods" in page.inner_text("body")
    assert "Left out as meter faults" in page.inner_text("body")
    assert page.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data[0].y.length)") == [
        24,
        25,
    ]
