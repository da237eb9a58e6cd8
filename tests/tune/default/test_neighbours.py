"""Units that pass users round: what that is worth, and when users are lost."""

import numpy as np
import polars as pl
import pytest

from tests.tune.default.test_plans import fleet, spec
from trimtab import tune
from trimtab.sim import cells
from trimtab.tune.data.places import sparsities

UNITS, DAYS = 120, 10


def ring(rows):
    """`a` draws users from the two units on either side, which slows a unit down. Only `b` makes it better."""
    a = rows["a"].reshape(UNITS, DAYS)
    users = np.exp(0.04 * (a - np.mean([np.roll(a, by, axis=0) for by in (-2, -1, 1, 2)], axis=0))).ravel()
    return {"users": users, "reward": users**-0.4 * np.exp(0.01 * rows["b"])}


def test_passing_users_round_is_told_from_a_gain(tmp_path):
    log, pairs = fleet(ring, UNITS, DAYS), [(n, (n + by) % UNITS) for n in range(UNITS) for by in (-2, -1, 1, 2)]
    (tmp_path / "next.csv").write_text("unit,neighbour\n" + "".join(f"u{one:03},u{two:03}\n" for one, two in pairs))
    model = tune.fit(log, spec(reward={"column": "reward", "weight": "users"}, neighbours=str(tmp_path / "next.csv")))
    assert model.pipeline.model.elasticity == pytest.approx(-0.4, abs=0.05)
    model.save(tmp_path / "model")
    what_if, now = tune.load(tmp_path / "model").what_if(log), log.filter(day=DAYS - 1)
    lower = now.select("unit", a=(pl.col("a") - 1).clip(0))
    one = what_if.score(lower.filter(pl.col("a") == 5).head(1))
    assert one.table["own_gain"].max() == pytest.approx(0.016, abs=0.004)
    better = np.average(np.exp(0.01 * (10 - now["b"].to_numpy())), weights=now["users"] * now["reward"]) - 1
    for table, true in ((lower, 0), (now.select("unit", b=10), better)):
        said = what_if.score(table).summary
        assert said["gain_low"] < true < said["gain_high"] and said["gain"] == pytest.approx(true, abs=0.01)
        assert said == model.score(log, table).summary


def test_a_gain_that_needs_others_to_take_the_users_is_not_promised_to_all_at_once(tmp_path):
    """Users go to units that the spec does not list, so the model sees nobody take them."""

    def far(rows):
        a = rows["a"].reshape(UNITS, DAYS)
        users = np.exp(0.04 * (a - a.mean(axis=0))).ravel()
        return {"users": users, "reward": users**-0.4}

    (tmp_path / "next.csv").write_text("unit,neighbour\n" + "".join(f"u{n:03},u{n ^ 1:03}\n" for n in range(UNITS)))
    log, keys = fleet(far, UNITS, DAYS), {"column": "reward", "weight": "users"}
    plan = tune.fit(log, spec(reward=keys, neighbours=str(tmp_path / "next.csv"))).score(
        log, log.filter(day=0).select("unit", a=0)
    )
    curve, total = plan.proposal.curves[0], plan.proposal.total
    assert curve.gain[0] > 0.05 and total.value > 0.05
    assert curve.low[0] < 0.01 and total.low < 0.01


@pytest.mark.parametrize(("kilometres", "sparsity"), [(0.3, 0), (1.116, 0.5), (4, 1)])
def test_sparsity_follows_the_distance_between_sites_in_any_unit(kilometres, sparsity):
    row, column = np.indices((9, 9)).reshape(2, -1)
    # Three antennas on each mast, surveyed some metres apart.
    x = (kilometres * (column + row % 2 / 2))[:, None] + [0, 0.005, 0.01]
    x, y, middle = x.ravel(), (kilometres * row * 0.75**0.5).repeat(3), 3 * 40
    degrees = {"lon": 5 + x / 111.2 / np.cos(np.radians(60)), "lat": 60 + y / 111.2}
    for facts in ({"x_km": x, "y_km": y}, {"x_m": 1000 * x, "y_m": 1000 * y}, degrees):
        assert sparsities(pl.DataFrame(facts))[middle] == pytest.approx(sparsity, abs=0.01)
    assert (sparsities(pl.DataFrame({"x": x, "y": y})) == 0.5).all()


@pytest.mark.slow
def test_a_rural_loop_gains_and_keeps_its_users(tmp_path):
    first = world = cells.simulate(150, 3, "fixed", 100, "rural")
    (log, its_spec), scores = first.write(tmp_path, parquet=True), []
    for number in range(16):
        table = tune.step(log, its_spec, tmp_path / "state", 1).table
        world = world.run(table)
        log.append(tmp_path / f"night-{number}.parquet")
        next(world.daily_logs(len(world.days) - 1)).write_parquet(log[-1])
        scores.append(first.score(table))
    assert scores[-1].gain > 0.03 and min(score.served for score in scores) > -0.0125
