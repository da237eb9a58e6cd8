from datetime import timedelta

import jax
import numpy as np
import polars as pl
import pytest

from tests.track.worlds import World, numbers
from trimtab.errors import InputError
from trimtab.track import Tracker
from trimtab.track.models import arrays
from trimtab.track.models import filter as learning
from trimtab.track.planning import packing


@pytest.fixture
def world():
    return World(prices=[5, 10, 30])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_any_arrival_of_readings_gives_the_result_of_the_final_ones_in_order(preset):
    world = World(method={"opening": 60})
    orderly, messy = world.tracker(preset), world.tracker(preset)
    days = world.ahead(5 * 24)
    messy.decide(days)
    readings = world.send(orderly.decide(days))
    for day in readings.iter_slices(24):
        orderly.observe(day)
    messy.observe(readings[30:70].with_columns(pl.col("kwh") * 100))
    shuffled = readings.sample(fraction=1, shuffle=True, seed=0)
    for part in [shuffled[:50], shuffled[40:41], shuffled[90:], shuffled[20:100]]:
        messy.observe(part)
    assert messy.observe(readings) == (0, 0, 120, 0, 0)
    np.testing.assert_allclose(
        numbers(messy.decide(world.ahead(24))), numbers(orderly.decide(world.ahead(24))), atol=1e-8
    )


def test_a_correction_deep_in_the_history_is_replayed(world):
    tracker = world.tracker()
    before = tracker.decide(world.ahead(24))
    original = world.readings(48, 200)
    assert tracker.observe(original.with_columns(pl.col("kwh") + 0.02)).corrected == 152
    assert not tracker.decide(world.ahead(24))["baseline"].equals(before["baseline"])
    tracker.observe(original)
    np.testing.assert_allclose(numbers(tracker.decide(world.ahead(24))), numbers(before), atol=1e-9)


def test_shares_that_were_really_sent_replace_the_decision(world):
    tracker = world.tracker()
    for _ in range(10):
        decision = tracker.decide(world.ahead(24))
        sent = decision.select(Low="High", Normal="Normal", High="Low")
        tracker.observe(world.send(sent).hstack(sent))
    assert tracker.response().filter(tariff="Low")["effect"].mean() == pytest.approx(0.1, abs=0.03)
    assert tracker.ledger().tail(24)["High"].equals(sent["High"])
    assert tracker.dear_time == pytest.approx(tracker.ledger().tail(240)["High"].mean())


def test_a_decision_is_replaced_until_it_has_a_reading(world):
    tracker = world.tracker()
    day = world.ahead(24)
    first = tracker.decide(day)
    assert tracker.decide(day.with_columns(pl.col("target") - 1))["High"].mean() > 0.8
    assert tracker.decide(day).equals(first)
    assert tracker.dear_time == pytest.approx(first["High"].mean())
    tracker.observe(world.send(first)[3:4])
    with pytest.raises(InputError, match="03:00 UTC: the period has a reading"):
        tracker.decide(day)
    assert len(tracker.decide(day[[1, 7, 20]])) == 3


def test_a_reading_without_a_decision_counts_as_on_the_default(world):
    tracker = world.tracker()
    assert tracker.observe(world.readings(world.now + 5, world.now + 8)).undecided == 3
    assert tracker.ledger().tail(3)["Normal"].to_list() == [1, 1, 1]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_an_empty_target_gets_the_default_and_no_probe(world, preset):
    decision = world.tracker(preset).decide(world.ahead(24).with_columns(target=pl.lit(None, pl.Float64)))
    assert decision["Normal"].min() == 1
    assert decision["target"].null_count() == 24
    assert not decision["out_of_reach"].any()
    np.testing.assert_allclose(decision["expected"], decision["baseline"])
    np.testing.assert_allclose(decision["bill_change"], 0, atol=1e-12)


def test_targets_as_analysts_write_them(world):
    tracker = world.tracker()
    world.play(tracker, 10)
    day = world.ahead(24).drop("target")
    relative = tracker.decide(day.with_columns(relative_target=-0.03))
    np.testing.assert_allclose(relative["target"], 0.97 * relative["baseline"])
    np.testing.assert_allclose(relative["expected"], relative["target"], atol=0.01)
    assert not relative["out_of_reach"].any()
    on_high = relative["expected"] - relative["Normal"] * relative["baseline"]
    np.testing.assert_allclose(
        relative["bill_change"], 10 * relative["expected"] + 20 * on_high - 10 * relative["baseline"], atol=0.3
    )
    flat = tracker.decide(day.with_columns(smooth=1.0))
    np.testing.assert_allclose(flat["target"], flat["baseline"].mean())
    assert flat["expected"].std() < 0.8 * flat["baseline"].std()
    beyond = ~flat["target"].is_between(flat["reachable_low"], flat["reachable_high"])
    assert flat["out_of_reach"].to_list() == beyond.to_list()
    assert 0 < beyond.sum() < 24


def test_a_file_a_pandas_frame_and_a_shuffled_frame_give_the_same_shares(world, tmp_path):
    tracker, day = world.tracker(), world.ahead(24)
    expected = tracker.decide(day)
    day.write_csv(tmp_path / "day.csv")
    for source in [tmp_path / "day.csv", day.to_pandas(), day.reverse(), pl.concat([day, day])]:
        assert tracker.decide(source).equals(expected)
    assert sum(tracker.left_out.values()) == 24


def test_stamps_at_the_end_of_a_period(world):
    expected = world.tracker().decide(world.ahead(24))
    later = pl.col("time") + timedelta(hours=1)
    world.spec, world.history = world.spec | {"stamp": "end"}, world.history.with_columns(later)
    assert world.tracker().decide(world.ahead(24).with_columns(later).reverse()).equals(expected.with_columns(later))


def test_the_seed_decides_the_probes(world):
    first, same, other = (world.tracker(seed=seed).decide(world.ahead(24)) for seed in (0, 0, 1))
    assert first.equals(same)
    assert not first.equals(other)


def test_other_numbers_of_periods_compile_nothing_and_precision_is_left_alone(world):
    tracker = world.tracker(compiled=True)
    world.play(tracker, 1, together=1)
    world.play(tracker, 1)
    compiled = arrays.jitted(packing._decide), arrays.jitted(learning._absorb)
    before = [each._cache_size() for each in compiled]
    for count in (23, 2, 25, 100):
        tracker.observe(world.send(tracker.decide(world.ahead(count))))
    assert [each._cache_size() for each in compiled] == before and min(before) > 0
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda day: day.drop("temperature"), "temperature"),
        (lambda day: day.drop("target"), "no column 'target'"),
        (lambda day: day.with_columns(temperature=float("nan")), "'temperature' is empty"),
        (lambda day: day.with_columns(target=pl.lit("high")), "high"),
        (lambda day: day.with_columns(target=1e300), "too large"),
        (lambda day: day.with_columns(smooth=0.5), "more than one"),
        (lambda day: day.drop("target").with_columns(relative_target=5.0), "0.05 for 5%"),
        (lambda day: day.drop("target").head(1).with_columns(smooth=1.0), "cannot be smoothed"),
        (lambda day: day.with_columns(pl.col("time") + timedelta(minutes=7)), "60 minutes apart"),
        (lambda day: day.with_columns(pl.col("time").dt.offset_by("180y")), "days after every other"),
        (lambda day: day.with_columns(pl.col("time").dt.offset_by("-53y")), "before the history"),
        (lambda day: pl.concat([day, day.with_columns(target=0.0)]), "in one and"),
        (lambda day: day.clear(), "no rows"),
    ],
)
def test_bad_periods_are_refused_and_change_nothing(started, spoil, message):
    world, tracker = started
    with pytest.raises(InputError, match=message):
        tracker.decide(spoil(world.ahead(24)))
    assert len(tracker.ledger()) == world.start


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"tariff": "Peak"}, "Peak"),
        ({"Low": 0.7, "High": 0.7}, "sum to 1"),
        ({"tariff": "Low", "High": 1.0}, "disagree"),
    ],
)
def test_bad_readings_are_refused_and_change_nothing(started, columns, message):
    world, tracker = started
    with pytest.raises(InputError, match=message):
        tracker.observe(
            world.readings(world.now, world.now + 3).with_columns(**{k: pl.lit(v) for k, v in columns.items()})
        )
    assert len(tracker.ledger()) == world.start


@pytest.fixture(scope="module")
def started():
    world = World()
    return world, world.tracker()


def test_the_ledger_is_a_history_for_a_new_tracker(world):
    tracker = world.tracker()
    world.play(tracker, 8)
    again = Tracker.from_history(tracker.ledger(), world.spec | {"tariff": None})
    np.testing.assert_allclose(again.response()["effect"], tracker.response()["effect"], atol=0.02)


GROUPS_AND_WINDOWS = {
    "effect": [(0.1, 0, -0.08), (0.2, 0, -0.3)],
    "max_changes": 4,
    "max_events": 5,
    "seasons": ["02-01"],
}


@pytest.mark.parametrize(
    ("preset", "together", "more"),
    [("default", 24, {}), ("default", 1, {}), ("paper", 24, {}), ("default", 24, GROUPS_AND_WINDOWS)],
)
def test_numpy_and_compiled_code_decide_alike(preset, together, more):
    worlds = [World(max_dear_time=0.1, min_duration="2h", method={"opening": 40}, **more) for _ in range(2)]
    plain, compiled = (world.play(world.tracker(preset, 0, each), 3, together) for each, world in enumerate(worlds))
    np.testing.assert_allclose(numbers(plain), numbers(compiled), atol=1e-8)
