from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.track.worlds import SPEC, World
from trimtab.errors import InputError
from trimtab.sim.demand_population import population
from trimtab.track.data.history import read_history
from trimtab.track.spec.schema import load_spec


def read(frame, **changes):
    return read_history(frame, load_spec(SPEC | changes))


def test_local_time_with_gaps_and_the_doubled_hour_once():
    history = World(first=datetime(2023, 10, 20, tzinfo=UTC)).history
    local = history.with_columns(pl.col("time").dt.convert_time_zone("Europe/London").dt.replace_time_zone(None))
    local = local.unique("time", keep="first", maintain_order=True).filter(pl.col("time").dt.day() != 25)
    load = read(local, timezone="Europe/London").load[:, 0]
    assert np.isnan(load).sum() == 25
    np.testing.assert_array_equal(load[~np.isnan(load)], history["kwh"].to_numpy()[~np.isnan(load)])


def test_a_column_of_shares_for_each_tariff():
    history = World().history.drop("tariff").with_columns(Low=0.33, Normal=0.33, High=0.33)
    np.testing.assert_allclose(read(history, tariff=None).shares, 1 / 3)


def test_rows_that_are_left_out_are_counted():
    history = World().history
    history[3, "kwh"], history[4, "temperature"], history[5, "tariff"] = None, None, None
    history[6, "time"] = history["time"][6] + timedelta(minutes=7)
    assert list(read(history).left_out.values()) == [1, 1, 1, 1]


def test_a_group_in_two_spellings_is_one_unless_both_share_a_period():
    history, grouped = World(effect=[(0.1, 0, -0.1)] * 2).history, {"group": "group", "size": "homes"}
    late = (pl.col("time").dt.day() > 15) & (pl.col("group") == "g1")
    mixed = read(history.with_columns(group=pl.when(late).then(pl.lit("G1")).otherwise("group")), **grouped)
    assert (mixed.groups, mixed.notes) == (["g0", "g1"], ["The group 'G1' is taken for 'g1'."])
    np.testing.assert_array_equal(mixed.load, read(history, **grouped).load)
    assert read(history.with_columns(pl.col("group").replace("g0", "G1")), **grouped).groups == ["G1", "g1"]
    history[0, "group"] = "g0."
    with pytest.raises(InputError, match="Did you mean 'g0'"):
        read(history, **grouped)


def test_a_joined_covariate_is_interpolated_in_its_own_zone(tmp_path):
    history = World().history.with_columns(temperature=pl.int_range(pl.len()).cast(pl.Float64))
    weather = history[::3].select(
        when=pl.col("time").dt.replace_time_zone(None) + timedelta(hours=9), air="temperature"
    )
    weather.write_csv(tmp_path / "weather.csv")
    join = {
        "file": str(tmp_path / "weather.csv"),
        "time": "when",
        "timezone": "Asia/Tokyo",
        "columns": {"temperature": "air"},
    }
    np.testing.assert_allclose(
        read(history.drop("temperature"), join=[join]).covariates[:-2, 0], history["temperature"][:-2]
    )


@pytest.mark.parametrize(("delay", "warned"), [(0, False), (-2, False), (2, True)])
def test_load_that_reacts_before_its_tariff_is_noticed(delay, warned):
    history = population(120)[0].with_columns(pl.col("tariff").shift(delay, fill_value="Normal"))
    assert any("60 minutes before" in note for note in read(history).notes) == warned


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame.head(30), "less than 2 days"),
        (lambda frame: frame.head(1), "must divide a day"),
        (lambda frame: frame[::7], "must divide a day"),
        (lambda frame: frame.with_columns(kwh=pl.lit(None, pl.Float64)), "every row was left out"),
        (lambda frame: pl.concat([frame, frame.with_columns(pl.col("time").dt.offset_by("-9y"))]), "from the rest"),
    ],
)
def test_histories_that_cannot_serve(spoil, message):
    with pytest.raises(InputError, match=message):
        read(spoil(World().history))
