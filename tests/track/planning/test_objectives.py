import numpy as np
import polars as pl
import pytest

from benchmarks.track.homes import EVENING, HOURS, Habits, Homes
from trimtab.errors import InputError


def test_dear_time_goes_to_the_dearest_hours_of_the_dearest_days():
    homes = Homes(1)
    price = 50 + 20 * EVENING + 300 * np.outer(np.arange(40) % 4 == 3, EVENING)
    tracker = homes.tracker(max_dear_time=0.04, holdout=0)
    played = homes.play(tracker, 40, lambda homes: {"purchase_price": price[homes.day - homes.past_days] * 1.0})
    assert played["High"].to_numpy() @ (price.ravel() > 300) > 0.8 * 0.04 * 40 * 24
    assert played["target"].null_count() == len(played)


def test_an_event_is_not_sent_where_its_anticipation_costs_more_than_it_saves():
    spike_before, shares = np.where(HOURS == 18, 100.0, np.where((HOURS == 16) | (HOURS == 17), 500.0, 0)), []
    for habits in (Habits(), Habits(ahead=0.8)):
        homes = Homes(0, habits)
        tracker = homes.tracker(barred={"High": ["00:00-18:00"]}, holdout=0, method={"probe": 0})
        shares.append(tracker.decide(homes.periods(purchase_price=spike_before))["High"][18])
    assert shares == [1, 0]


def test_a_cap_takes_off_what_is_above_it_and_leaves_quiet_hours_alone():
    homes = Homes(0, Habits(ahead=0.5))
    most = np.quantile(homes.unsteered[homes.past_days :][:60], 0.98)
    played = homes.play(homes.tracker(holdout=0), 60, lambda _: {"max_load": np.full(24, most)})
    steered, unsteered = ((played[load] - most).clip(0).sum() for load in ("kwh", "unsteered"))
    assert steered < 0.15 * unsteered
    assert played.filter(pl.col("unsteered") < 0.75 * most)["High"].sum() == 0


def test_unlike_costs_keep_the_load_on_the_cheap_side_of_its_target():
    homes = Homes(0)
    goal = {"relative_target": np.where(EVENING, -0.08, np.nan), "cost_over": 5.0, "cost_under": 1.0}
    played = homes.play(homes.tracker(holdout=0), 60, lambda _: goal).drop_nulls("target")
    assert (played["kwh"] > played["target"]).mean() == pytest.approx(1 / 6, abs=0.09)


def test_goals_that_cannot_be_weighed_are_refused():
    homes = Homes(0)
    for columns, message in [
        ({"max_load": np.where(EVENING, 1, np.nan), "target": np.where(EVENING, np.nan, 1)}, "kind of goal"),
        ({"target": 1.0, "cost_over": 2.0}, "Give both"),
        ({"target_mw": 1.0}, "needs `customers`"),
    ]:
        with pytest.raises(InputError, match=message):
            homes.tracker().decide(homes.periods(**columns))
