import numpy as np
import polars as pl
import pytest

from benchmarks.track.homes import EVENING, Homes, evening_cut
from tests.track.worlds import numbers


def test_the_firm_reduction_can_be_kept_and_nothing_is_recorded(tmp_path, cli):
    homes = Homes(0)
    tracker = homes.tracker()
    homes.play(tracker, 30, evening_cut)
    offer = tracker.forecast(homes.periods())
    assert (offer["firm_reduction"].to_numpy() <= homes.effect()).all()
    assert offer["firm_reduction"].filter(EVENING).sum() > 0.5 * homes.effect()[EVENING].sum()
    assert offer["baseline_low"].lt(homes.unsteered[homes.day]).mean() > 0.8

    tracker.save(state := tmp_path / "state")
    homes.periods().write_csv(tmp_path / "periods.csv")
    before = state.read_bytes()
    assert cli("track", "forecast", tmp_path / "periods.csv", "--state", state, "--out", tmp_path / "o.csv").status == 0
    assert state.read_bytes() == before
    written = pl.read_csv(tmp_path / "o.csv", try_parse_dates=True)
    np.testing.assert_allclose(numbers(written), numbers(offer), atol=1e-9)
    assert written["time"].equals(homes.periods()["time"])  # with no zone, as it went in


def test_the_offer_keeps_the_limits():
    homes = Homes(0)
    free, capped, poor = (
        homes.tracker(**limits).forecast(homes.periods())["firm_reduction"].to_numpy()
        for limits in ({}, {"max_share": {"High": 0.5}, "barred": {"High": ["17:00-18:00"]}}, {"max_dear_time": 0.01})
    )
    np.testing.assert_allclose(capped, free / 2 * (np.arange(24) != 17))
    np.testing.assert_allclose(poor, free * 0.24, rtol=1e-4)


def test_totals_in_megawatts_go_in_and_come_out():
    homes = Homes(0)
    expected = homes.tracker().decide(homes.periods(target=1.3))
    homes.history = homes.history.with_columns(load_mw=20 * pl.col("kwh")).drop("kwh")
    tracker = homes.tracker(customers=20_000)
    shares = tracker.decide(homes.periods(target_mw=26.0))
    np.testing.assert_allclose(shares["High"], expected["High"], atol=1e-6)
    np.testing.assert_allclose(shares["baseline_mw"], 20 * expected["baseline"])
    offer = tracker.forecast(homes.periods())
    np.testing.assert_allclose(offer["firm_reduction_mw"], 20 * offer["firm_reduction"])
    tracker.observe(homes.periods(load_mw=24.0))
    assert tracker.ledger()["kwh"][-1] == pytest.approx(1.2)
