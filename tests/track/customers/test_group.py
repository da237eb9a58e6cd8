import numpy as np
import polars as pl
import pytest
import tomli_w
from polars.testing import assert_frame_equal

from trimtab.track import Tracker
from trimtab.track.customers import grouping
from trimtab.track.customers.assign import assign_tariffs
from trimtab.track.customers.group import group_meters
from trimtab.track.data.history import read_history

SPEC = {"time": "time", "load": "kwh", "tariffs": ["Low", "Normal", "High"], "default": "Normal", "max_dear_time": 1}
METERS, HOURS = 60, 56 * 24
RESPONSIVE, NIGHT = np.arange(METERS) < 15, np.arange(METERS) % 2 == 0


@pytest.fixture(scope="module")
def world(hours):
    """A quarter of the meters respond, and every other one has its peak at night."""
    rng = np.random.default_rng(0)
    tariff = rng.choice(3, HOURS // 4, p=[0.1, 0.8, 0.1]).repeat(4)
    shape = 1 + 0.5 * np.outer(np.where(NIGHT, 1, -1), np.cos(np.arange(HOURS) * np.pi / 12))
    load = shape * rng.gamma(8, 1 / 8, (METERS, HOURS)) - 0.4 * np.outer(RESPONSIVE, tariff - 1)
    periods = pl.DataFrame({"time": hours(0, HOURS), "tariff": np.take(SPEC["tariffs"], tariff), "heat": range(HOURS)})
    meters = pl.DataFrame({"customer": [f"{n:03}" for n in range(METERS)]})
    return meters.join(periods, how="cross", maintain_order="left_right").with_columns(kwh=load.ravel())


def test_groups_follow_response_and_profile_and_start_a_tracker(world, cli, tmp_path, hours):
    faulty = world.with_columns(kwh=pl.when(pl.int_range(pl.len()) != 30 * HOURS + 5).then("kwh").otherwise(100.0))
    faulty.sample(fraction=0.95, shuffle=True, seed=0).write_parquet(tmp_path / "readings.parquet")
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(SPEC | {"tariff": "tariff"}))
    out = tmp_path / "groups"
    done = cli(
        "track", "group", tmp_path / "readings.parquet", "--spec", tmp_path / "spec.toml", "--out", out, "--groups", 3
    )
    assert "g1: 15 meters" in done.out, done.err
    members = pl.read_csv(out / "members.csv", schema_overrides={"customer": pl.String})
    assert members["customer"][7] == "007"
    assert np.array_equal(members["group"] == "g1", RESPONSIVE)
    assert [members["group"].filter(~RESPONSIVE & each).n_unique() for each in (NIGHT, ~NIGHT)] == [1, 1]
    np.testing.assert_allclose(pl.read_csv(out / "groups.csv")["response"], [0.4, 0, 0], atol=0.03)

    tracker = Tracker.from_history(out / "history.csv", out / "spec.toml")
    shares = tracker.decide(pl.DataFrame({"time": hours(HOURS, 4), "relative_target": -0.05}))
    table = assign_tariffs(shares, out / "members.csv", tracker).table
    dear = (table.drop("customer").cast(pl.String).to_numpy() == "High").mean(axis=1)
    assert dear[RESPONSIVE].mean() > 0.3 > dear[~RESPONSIVE].mean()


def test_the_history_is_each_groups_mean_with_joined_files_or_without(world, tmp_path):
    spec = SPEC | {"tariff": "tariff", "covariates": ["heat"]}
    found = group_meters(world, spec)
    means = world.join(found.members, on="customer").group_by("time", "group").agg(pl.mean("kwh", "heat"))
    normal = found.history["Normal"] == 1
    assert_frame_equal(found.history.select(means.columns).filter(normal), means.sort("time", "group").filter(normal))

    world[:HOURS].write_csv(tmp_path / "periods.csv")
    join = {"file": str(tmp_path / "periods.csv"), "time": "time", "columns": {"tariff": "tariff", "heat": "heat"}}
    joined = group_meters(world.drop("tariff", "heat").reverse(), spec | {"join": [join]})
    assert_frame_equal(joined.history, found.history)


def test_a_large_meter_that_falls_silent_is_no_drop_in_load(hours):
    meters = pl.DataFrame({"customer": ["a", "b", "big"], "kwh": [1.0, 1.0, 10.0]})
    readings = meters.join(pl.DataFrame({"time": hours(0, 96)}), how="cross", maintain_order="left_right")[:-30]
    assert group_meters(readings, SPEC).history["kwh"].to_list() == [4.0] * 96


def test_noise_is_not_taken_for_a_response():
    rng = np.random.default_rng(0)
    day, slot = np.divmod(np.arange(HOURS), 24)
    push = rng.choice([-1.0, 0, 1], HOURS // 6, p=[0.1, 0.8, 0.1]).repeat(6)
    loads = rng.normal(size=(300, HOURS // 3)).repeat(3, axis=1) + 0.2 * push
    measured = [grouping.measure_response(load, push, day, slot, HOURS // 24) for load in loads]
    responses = grouping.Responses(*map(np.array, zip(*measured, strict=True)))
    assert 0.91 < np.mean(np.abs(responses.effects - 0.2) < 1.96 * np.sqrt(responses.variances)) < 0.98
    assert grouping.shrink(responses).std() < 0.2 * responses.effects.std()


def test_the_luck_that_meters_were_grouped_by_is_not_in_the_history(hours):
    rng, meters = np.random.default_rng(0), 400
    high = (np.arange(HOURS) % 96 >= 17) & (np.arange(HOURS) % 96 < 21)
    true, peak = rng.exponential(0.08, meters), rng.choice([-0.4, 0.4], meters)
    load = 2 + np.outer(peak, np.cos(np.arange(HOURS) * np.pi / 12)) - np.outer(true, high)
    load += rng.normal(0, 0.5, load.shape)
    periods = pl.DataFrame({"time": hours(0, HOURS), "Low": 0.0, "Normal": 1.0 - high, "High": 1.0 * high})
    readings = pl.DataFrame({"customer": [f"{n:03}" for n in range(meters)]})
    readings = readings.join(periods, how="cross", maintain_order="left_right").with_columns(kwh=load.ravel())
    found = group_meters(readings, SPEC)

    def cut(load):
        evenings = load.reshape(-1, 24)[:, 17:21].mean(axis=1)
        return evenings[np.arange(56) % 4 > 0].mean() - evenings[::4].mean()

    first = (found.members["group"] == "g1").to_numpy()
    truth, history = true[first].mean(), found.history.filter(group="g1")["kwh"].to_numpy()
    assert cut(load[first].mean(axis=0)) > truth + 0.03
    assert [cut(history), found.summary["response"][0]] == pytest.approx([truth, truth], abs=0.02)
    total = found.history.group_by("time").agg((pl.col("kwh") * pl.col("homes")).sum()).sort("time")
    np.testing.assert_allclose(total["kwh"], load.sum(axis=0), rtol=1e-7)


def test_londons_raw_readings(data):
    names = {"time": "DateTime", "load": "KWH/hh (per half hour)"}
    found = group_meters(data / "london/UKPN-LCL-smartmeter-sample.csv", SPEC | names, meter="LCLid")
    assert found.members.row(0)[:2] == ("MAC003718", "g1")
    assert found.left_out == {"an exact duplicate": 12, "no 'KWH/hh (per half hour)'": 1}
    assert found.history[names["load"]][:3].to_list() == [0.09, 0.16, 0.212]
    assert np.isfinite(read_history(found.history, found.spec).load).sum() == 17_445
