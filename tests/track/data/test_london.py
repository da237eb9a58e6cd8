import numpy as np
import polars as pl

from tests.track.worlds import SPEC
from trimtab.track import Tracker
from trimtab.track.data.history import read_history
from trimtab.track.spec.schema import load_spec


def test_a_real_extract_starts_a_tracker_as_it_is_and_its_clocks_are_doubted(data):
    spec = SPEC | {"time": "date_time", "load": "demand"}
    tracker = Tracker.from_history(data / "london/electrical_demand_data.csv", spec)
    assert sum(tracker.left_out.values()) == 2
    assert any("clocks" in note for note in tracker.notes)


def test_the_aligned_history_draws_no_warning_and_shows_the_response(data):
    tracker = Tracker.from_history(pl.read_csv(data / "london/mean.csv").head(270 * 48), SPEC)
    assert (tracker.notes, tracker.left_out, tracker.alarms()) == ([], {}, [])
    low, high = (tracker.response().filter(tariff=name).mean() for name in ("Low", "High"))
    assert high["effect_high"][0] < 0 < low["effect_low"][0]


def test_tariffs_and_weather_join_from_files_with_their_own_zones(data):
    london = data / "london"
    tariffs = {"file": str(london / "Tariffs.xlsx"), "time": "TariffDateTime", "columns": {"tariff": "Tariff"}}
    weather = {
        "file": str(london / "weather_hourly_darksky.csv"),
        "time": "time",
        "columns": {"temperature": "temperature"},
    }
    spec = load_spec(SPEC | {"stamp": "end", "join": [tariffs | {"timezone": "Europe/London"}, weather]})
    aligned = pl.read_csv(london / "mean.csv")
    joined, whole = read_history(aligned.select("time", "kwh"), spec), read_history(aligned, load_spec(SPEC))
    until_november = slice(0, 14_400)  # the schedule and this extract differ in a few rows, then in many
    assert (joined.shares == whole.shares[1:])[until_november].mean() > 0.998
    hourly = pl.read_csv(weather["file"]).filter(pl.col("time").str.starts_with("2013-01-01")).sort("time")
    np.testing.assert_allclose(
        joined.covariates[:47, 0], np.interp(np.arange(47) / 2, range(24), hourly["temperature"])
    )
    assert not any("clocks" in note for note in joined.notes)
