"""The limits, counted from each customer's own tariffs."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.track.worlds import World
from trimtab.errors import InputError
from trimtab.track import assign_tariffs

PRICES = np.array([4.0, 12.0, 60.0])
LIMITS = {"max_dear_time": 0.06, "max_bill_rise": 0.0, "max_events": 5, "seasons": ["02-01"], "max_changes": 4}
GOALS = {
    "target": lambda day: day,
    "prices": lambda day: day.select("time", "temperature", purchase_price=pl.col("target") ** 4),
    "cap": lambda day: day.select("time", "temperature", max_load=1.25),
}


def customers(count, groups=1):
    number = np.arange(count)
    frame = pl.DataFrame({"customer": [f"c{each}" for each in number], "opt_out": number % 5 == 0})
    return frame.with_columns(group=pl.Series([f"g{each % groups}" for each in number]))


def world_of(groups=1, **limits):
    effect = [(0.1, 0, -0.08), (0.2, 0, -0.3)][:groups]
    return World(effect=effect, prices=PRICES.tolist(), **limits)


@pytest.mark.parametrize(
    ("goal", "groups", "changes"),
    [
        ("target", 1, {}),
        ("target", 2, {"min_duration": "2h"}),
        ("prices", 1, {"max_bill_rise": 0.05}),
        ("cap", 2, {"max_bill_rise": 0.01}),
    ],
)
def test_every_limit_holds_for_every_customer_on_every_day(goal, groups, changes):
    limits = LIMITS | changes
    world, people, days = world_of(groups, **limits), customers(60, groups), []
    tracker = world.tracker()
    for _ in range(16):  # the season changes on the tenth
        assignment = assign_tariffs(tracker.decide(GOALS[goal](world.ahead(24))), people, tracker)
        days.append(assignment.table.drop("customer").select(pl.all().to_physical()).to_numpy())
        tracker.observe(world.send(assignment.shares))
    tariffs, ledger = np.hstack(days).astype(int), tracker.ledger().drop_nulls("baseline")
    dear, ends = tariffs == 2, np.arange(23, 16 * 24, 24)
    assert dear.any(axis=0).sum() >= 4
    assert (tariffs[people["opt_out"].to_numpy()] == 1).all()
    assert (dear.cumsum(axis=1)[:, ends] <= 0.06 * (ends + 1) + 1e-3).all()
    changed = np.diff(tariffs, prepend=1) != 0
    assert changed.reshape(60, 16, 24).sum(axis=2).max() <= 4
    assert max(season.sum(axis=1).max() for season in np.split(changed & dear, [9 * 24], axis=1)) <= 5
    load = ledger["baseline"].to_numpy().reshape(-1, groups).T[np.arange(60) % groups]
    bills = (load * PRICES[tariffs]).cumsum(axis=1) / (load * PRICES[1]).cumsum(axis=1)
    assert bills[:, ends].max() <= 1 + limits["max_bill_rise"] + 1e-5
    sent = ledger.group_by("time", maintain_order=True).agg(pl.mean("High"))["High"]
    np.testing.assert_allclose(sent, dear.mean(axis=0))


def test_each_group_has_its_own_dear_time():
    world = world_of(2, max_dear_time=0.05)
    shares = world.tracker().decide(world.ahead(72).with_columns(pl.col("target") - 0.05))
    assert 0.04 < shares.filter(group="g1")["High"].mean() <= 0.05


def test_later_days_lend_no_dear_time_and_the_miss_is_flagged():
    world = world_of(max_dear_time=0.05, holdout=0)
    tracker = world.tracker()
    tracker.decide(world.ahead(24 * 8)[24:].with_columns(target=pl.lit(None, pl.Float64)))
    day = tracker.decide(world.ahead(24).with_columns(pl.col("target") - 0.2))
    assert 0.049 < day["High"].mean() <= 0.05
    assert day["out_of_reach"].all()


def test_periods_within_the_notice_keep_their_tariffs():
    world = world_of(min_notice="6h", holdout=0)
    tracker, day = world.tracker(), world.ahead(24)
    first = tracker.decide(day.with_columns(pl.col("target") - 1), now=day["time"][0] - timedelta(hours=2))
    assert first["High"].to_list() == [0] * 4 + [1] * 20
    again = tracker.decide(day.with_columns(pl.col("target") + 1), now=day["time"][4])
    assert again["High"].to_list() == [0] * 4 + [1] * 6 + [0] * 14
    assert any("min_notice" in note for note in tracker.notes)
    assert any("replaced" in note for note in tracker.notes)


def test_barred_hours_follow_one_set_of_zone_rules():
    first = datetime(2027, 1, 4, tzinfo=UTC)
    world = world_of(clock="America/Vancouver", barred={"High": ["22:00-07:00"]}, first=first, holdout=0)
    tracker = world.tracker()
    shares = tracker.decide(world.ahead(24).with_columns(pl.col("target") - 1))
    table = assign_tariffs(shares, customers(10), tracker).table
    dear = [int(title[11:13]) for title in table.columns[1:] if (table[title] == "High").any()]
    assert sorted(dear) == list(range(7, 22))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_share": {"High": 0.3}}, "max_share"),
        ({"barred": {"High": ["00:00-02:00"]}}, "barred"),
        ({"max_dear_time": 0.05}, "max_dear_time"),
        ({"max_bill_rise": 0.02}, "max_bill_rise"),
        ({"max_changes": 4}, "max_changes"),
        ({"max_events": 3, "seasons": ["01-01"]}, "max_events"),
    ],
)
def test_assign_refuses_shares_past_a_limit(limits, message):
    world = world_of(**limits)
    tracker, high = world.tracker(), 1.0 * (np.arange(24) % 4 == 1)
    with pytest.raises(InputError, match=message):
        assign_tariffs(world.ahead(24).with_columns(Low=0.0, Normal=1 - high, High=high), customers(10), tracker)
    assert len(tracker.ledger()) == world.start


def test_decide_knows_the_opt_outs():
    world = world_of(holdout=0)
    tracker = world.tracker()
    assert tracker.update(world.spec, customers(100)) == ["customers: 100, of whom 20 opted out"]
    assert tracker.decide(world.ahead(4).with_columns(target=0.0))["High"].max() == pytest.approx(0.8, abs=0.01)


def test_under_bill_neutrality_hours_with_no_goal_pay_for_the_firm_reduction():
    world = world_of(max_bill_rise=0.0, max_changes=4, holdout=0)
    tracker, evening = world.tracker(), np.arange(24) == 18
    world.play(tracker, 10)
    day = world.ahead(24).drop("target")
    firm = tracker.forecast(day)["firm_reduction"][18]
    shares = tracker.decide(day.with_columns(relative_target=np.where(evening, -0.5, np.nan)))
    assert 0.03 < firm < (shares["baseline"] - shares["expected"])[18]
    assert shares["Low"].sum() > 1
    assert shares["High"].filter(~evening).sum() == 0


def test_events_are_paced_to_last_the_season_and_go_to_the_days_that_need_them():
    world = world_of(max_events=8, seasons=["01-23", "02-22"], max_changes=2, holdout=0, method={"probe": 0})
    tracker, wishes, sent = world.tracker(), np.tile([0.02, 0.03, 0.01, 0.06, 0.025], 6), []
    for wish in wishes:
        goal = np.where(np.arange(24) // 3 == 6, -wish, np.nan)
        shares = tracker.decide(world.ahead(24).drop("target").with_columns(relative_target=goal))
        tracker.observe(world.send(shares))
        sent.append(shares["High"].max() > 0)
    assert sent[0]
    assert sum(sent) <= 8
    assert sum(sent[3::5][2:]) >= 3


any_limits = st.fixed_dictionaries(
    {"max_dear_time": st.sampled_from([0.1, 0.4, 1.0]), "seasons": st.just(["03-27"])},
    optional={
        "max_bill_rise": st.sampled_from([0.0, 0.2]),
        "max_events": st.integers(0, 3),
        "max_changes": st.integers(2, 5),
        "min_duration": st.sampled_from(["2h", "5h"]),
        "min_notice": st.just("3h"),
        "max_share": st.just({"High": 0.5}),
        "barred": st.just({"High": ["22:00-07:00"]}),
    },
)
requests = st.tuples(st.sampled_from([1, 3, 11, 24, 24, 40]), st.sampled_from(list(GOALS)), st.booleans())


@settings(max_examples=10)
@given(any_limits, st.integers(1, 2), st.lists(requests, min_size=3, max_size=6))
def test_whatever_is_decided_can_be_assigned_and_keeps_the_limits(limits, groups, requests):
    """The clocks go forward on the third day, and the season changes on the fourth."""
    world = world_of(groups, past_days=7, first=datetime(2023, 3, 17, tzinfo=UTC), **limits)
    tracker, people, tables = world.tracker(), customers(20, groups), []
    for count, goal, again in requests:
        for offset in [0.1] * again + [0]:
            periods = GOALS[goal](world.ahead(count).with_columns(pl.col("target") - offset))
            assignment = assign_tariffs(tracker.decide(periods), people, tracker)
        tables.append(assignment.table.drop("customer"))
        tracker.observe(world.send(assignment.shares))
    table = pl.DataFrame([column for part in tables for column in part])
    tariffs, day = (
        table.select(pl.all().to_physical()).to_numpy().astype(int),
        np.array([at[:10] for at in table.columns]),
    )
    changed = np.diff(tariffs, prepend=1) != 0
    assert max(changed[:, day == each].sum(axis=1).max() for each in set(day)) <= limits.get("max_changes", 24)
    for season in (day < "2023-03-27", day >= "2023-03-27"):
        assert (changed & (tariffs == 2))[:, season].sum(axis=1).max() <= limits.get("max_events", 99)
    assert (tariffs == 2).mean(axis=1).max() <= limits["max_dear_time"] + 1e-3
    load = tracker.ledger().drop_nulls("baseline")["baseline"].to_numpy().reshape(-1, groups).T[np.arange(20) % groups]
    assert (
        (load * PRICES[tariffs]).sum(axis=1) <= (1.001 + limits.get("max_bill_rise", 9)) * 12 * load.sum(axis=1)
    ).all()


def test_a_window_may_fill_the_whole_request():
    world = world_of(max_changes=2, holdout=0)
    assert world.tracker().decide(world.ahead(4).with_columns(target=0.0))["High"].min() > 0.98
