import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from trimtab.errors import InputError
from trimtab.track.customers import rotation
from trimtab.track.customers.assign import assign_tariffs

NOW = 14 * 24
TARIFFS = ["Low", "Normal", "High"]
CUSTOMERS = pl.DataFrame({"customer": [f"{n:03}" for n in range(211)], "opt_out": [n % 10 == 0 for n in range(211)]})
WILLING = ~CUSTOMERS["opt_out"].to_numpy()


def constant(times, low, high):
    return pl.DataFrame({"time": times, "Low": low, "Normal": 1 - low - high, "High": high})


def cells(assignment):
    return assignment.table.drop("customer").cast(pl.String).to_numpy()


def test_days_of_decisions_become_fair_tariffs_held_for_the_least_duration(tracker, hours):
    rng, days, first = np.random.default_rng(0), [], NOW
    for length in (24, 24, 25, 24, 24):
        targets = rng.uniform(0.88, 1.1, length)
        shares = tracker.decide(pl.DataFrame({"time": hours(first, length), "target": targets}))
        assignment = assign_tariffs(shares, CUSTOMERS, tracker)
        days.append(cells(assignment))
        for tariff in ("Low", "High"):
            moved = (days[-1] == tariff).mean(axis=0)
            asked = np.minimum(shares[tariff].to_numpy(), WILLING.mean())
            assert np.all((moved <= asked + 1e-6) & (moved > asked - 1 / 211))
            np.testing.assert_allclose(assignment.shares[tariff], moved)
        first += length
    tariffs = np.hstack(days)
    assert np.all(tariffs[~WILLING] == "Normal")
    assert min(len(list(run)) for row in tariffs for _, run in itertools.groupby(row)) >= 2
    dear = (tariffs[WILLING] == "High").sum(axis=1)
    assert dear.min() >= 6
    assert np.ptp(dear) <= 2 + 3  # one turn of two hours, and the long day's block of three


def test_a_small_share_reaches_everyone_before_anyone_twice(tracker, hours):
    dear = 0
    for day in range(3, 13):
        times = hours(NOW + 24 * day + 17, 2)
        shares = constant(times, 0.0, 0.09)
        dear += (cells(assign_tariffs(shares, CUSTOMERS, tracker)) == "High").sum(axis=1)
        tracker.observe(shares.with_columns(kwh=1.0))
    assert (dear.max(), np.count_nonzero(dear)) == (2, 180)


def test_it_depends_on_the_seed_but_not_on_row_order_or_on_how_periods_are_split(tracker, hours):
    shares = tracker.decide(pl.DataFrame({"time": hours(NOW, 8), "target": 0.93}))
    whole = assign_tariffs(shares, CUSTOMERS, tracker)
    assert_frame_equal(assign_tariffs(shares.reverse(), CUSTOMERS.reverse(), tracker).table.reverse(), whole.table)
    assert np.array_equal(cells(assign_tariffs(shares[3:], CUSTOMERS, tracker)), cells(whole)[:, 3:])
    assert not np.array_equal(cells(assign_tariffs(shares, CUSTOMERS, tracker, seed=1)), cells(whole))
    assert whole.table.columns[:2] == ["customer", "2024-10-25T00:00:00+01:00"]


def test_opt_outs_that_put_a_share_out_of_reach(tracker, hours):
    assignment = assign_tariffs(constant(hours(NOW, 2), 0.0, 1.0), CUSTOMERS, tracker)
    assert assignment.shares["High"].to_list() == [WILLING.mean()] * 2
    assert "up to 10.4%" in assignment.notes[-1]
    nobody = assign_tariffs(constant(hours(NOW, 2), 0.5, 0.5), CUSTOMERS.with_columns(opt_out=True), tracker)
    assert np.all(cells(nobody) == "Normal")


def test_bad_input(tracker, hours):
    good = constant(hours(NOW, 2), 0.0, 0.5)
    cases = [
        (constant(hours(NOW, 2), 0.0, np.array([0.5, 0.2])), CUSTOMERS, "min_duration"),
        (good.with_columns(Low=0.3), CUSTOMERS, "sum to 1"),
        (constant(hours(0, 2), 0.0, 0.5), CUSTOMERS, "within the tracker's history"),
        (good, CUSTOMERS.rename({"opt_out": "Opted out"}), "looks like opt-outs"),
        (good, CUSTOMERS.with_columns(opt_out=pl.lit("maybe")), "'maybe' is not one of"),
        (good, pl.concat([CUSTOMERS, CUSTOMERS[:1].with_columns(opt_out=False)]), "customer '000'"),
    ]
    for shares, customers, message in cases:
        with pytest.raises(InputError, match=message):
            assign_tariffs(shares, customers, tracker)


@given(st.integers(2, 6), st.integers(1, 60), st.integers(0, 20), st.integers(0, 2**32))
def test_any_shares_are_dealt_within_their_limits_and_in_turn(tariffs, willing, opted_out, seed):
    rng = np.random.default_rng(seed)
    default, everyone = rng.integers(tariffs), np.ones(willing, bool)
    totals = np.zeros((4, willing))
    totals[:2] = np.inf
    turns = rotation.Rotation(default, totals, rng.random(willing))
    dear = np.zeros(willing, int)
    for shares in rng.dirichlet(np.full(tariffs, 0.4), 20):
        counts, dealt = rotation.head_counts(shares, default, willing + opted_out, willing), np.full(willing, default)
        assert np.all(counts <= shares * (willing + opted_out) + 1e-5)
        for tariff in np.flatnonzero(counts)[::-1]:
            turns.deal(dealt, tariff, counts[tariff], everyone, 1, 0.0)
        turns.charge(dealt, False, 1, np.zeros(tariffs))
        assert np.array_equal(np.delete(np.bincount(dealt, minlength=tariffs), default), np.delete(counts, default))
        dear += dealt > default
        assert np.ptp(dear) <= 1
