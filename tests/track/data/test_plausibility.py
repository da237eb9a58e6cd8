import numpy as np
import polars as pl
import pytest

from benchmarks.track.homes import Homes, evening_cut
from tests.track.worlds import numbers
from trimtab.errors import InputError

ROW = pl.int_range(pl.len())
KWH, AIR = pl.col("kwh"), pl.col("temperature")


def during(first, hours, value, column):
    return (
        pl.when(ROW.is_between(first, first + hours - 1)).then(value).otherwise(column).alias(column.meta.output_name())
    )


FAULTS = {
    "watt-hours": during(480, 72, KWH * 1000, KWH),
    "megawatt-hours": during(480, 240, KWH / 1000, KWH),
    "the last days in watt-hours": during(1272, 72, KWH * 1000, KWH),
    "a dead meter": during(600, 100, 0.0, KWH),
    "an error code": during(700, 20, -999.0, KWH),
    "a wrapped counter": during(700, 1, 4294967295.0, KWH),
    "Fahrenheit": during(300, 120, AIR * 1.8 + 32, AIR),
    "a dead thermometer": during(300, 30, -9999.0, AIR),
}


def decision(homes, tracker):
    return tracker.decide(homes.periods(**evening_cut(homes))).select("High", "baseline", "expected_high")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_dirty_history_decides_nearly_as_a_clean_one_and_once_corrected_exactly(fault):
    homes = Homes(0)
    clean, history = decision(homes, homes.tracker()), homes.history
    homes.history = history.with_columns(FAULTS[fault])
    tracker = homes.tracker()
    assert any("first at" in reason for reason in tracker.left_out)
    np.testing.assert_allclose(numbers(decision(homes, tracker)), numbers(clean), atol=0.09)
    tracker.observe(history)
    np.testing.assert_allclose(numbers(decision(homes, tracker)), numbers(clean), atol=1e-9)


def test_half_a_history_in_other_units_is_refused():
    homes = Homes(0)
    homes.history = homes.history.with_columns(during(0, 672, KWH * 1000, KWH))
    with pytest.raises(InputError, match="one unit"):
        homes.tracker()


def test_a_stray_date_is_left_out_and_a_history_needs_no_tariffs():
    homes = Homes(0)
    history = homes.history.drop("Normal", "High")
    homes.history = pl.concat([history, history[:1].with_columns(pl.col("time").dt.offset_by("-9y"))])
    tracker = homes.tracker()
    assert tracker.left_out == {"a stray date, first at 2016-11-03 00:00 UTC": 1}
    assert any("names no tariffs" in note for note in tracker.notes)


@pytest.mark.parametrize("air", [AIR * 1.8 + 32, AIR + 273.15, pl.lit(-999.0)])
def test_a_forecast_in_other_units_is_refused(air):
    homes = Homes(0)
    with pytest.raises(InputError, match="'temperature' is"):
        homes.tracker().decide(homes.periods(target=1.0).with_columns(temperature=air))


def test_a_cold_snap_is_no_fault():
    homes = Homes(0)
    tracker, day = homes.tracker(), homes.periods()
    cold = tracker.forecast(day.with_columns(AIR - 14))
    assert cold["baseline"].mean() > 1.15 * tracker.forecast(day)["baseline"].mean()


@pytest.mark.parametrize("load", [KWH * 1000, KWH / 1000, KWH * 0])
def test_weeks_of_live_readings_in_other_units_teach_nothing(load):
    homes = Homes(0)
    tracker = homes.tracker()
    for _ in range(14):
        assert (
            tracker.observe(homes.periods().with_columns(homes.send(np.zeros(24))["kwh"]).with_columns(load)).suspect
            == 24
        )
    np.testing.assert_allclose(tracker.forecast(homes.periods())["baseline"], homes.unsteered[homes.day], rtol=0.2)
