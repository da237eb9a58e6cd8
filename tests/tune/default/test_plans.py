"""What the default method does with logs whose truth is one line of arithmetic."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trimtab import tune

STORED = Path(__file__).parent / "stored"
RANGE = {"min": 0, "max": 10, "step": 1}


def fleet(truth, units=60, days=10, draw=None, hours=1, noise=0.02):
    """Knobs `a` and `b`, drawn daily. `truth` gives further columns from the rows, and the units differ in level."""
    rng = np.random.default_rng(0)
    unit, day, hour = (grid.ravel() for grid in np.indices((units, days, hours)))
    a, b = (draw(rng, units, days) if draw else rng.integers(0, 11, (2, units, days)))[:, unit, day]
    rows = {
        "a": a,
        "b": b,
        "size": rng.normal(size=units)[unit],
        "number": unit,
        "day": day,
        "hour": hour * 24 // hours,
    }
    level = np.exp(rng.normal(0, 0.3, units))[unit]
    measured = {
        name: values * (level if name == "reward" else 1) * np.exp(rng.normal(0, noise, len(unit)))
        for name, values in truth(rows).items()
    }
    times = [
        datetime(2026, 3, 2) + timedelta(days=int(d), hours=int(h)) for d, h in zip(day, rows["hour"], strict=True)
    ]
    return pl.DataFrame(
        {"unit": [f"u{n:03}" for n in unit], "time": times, "site": (unit // 3).astype(str)} | rows | measured
    )


def spec(**keys):
    knobs = {"a": RANGE | keys.pop("a", {}), "b": RANGE} | keys.pop("knobs", {})
    method = {"without": ["network"]} | keys.pop("method", {})
    return {"unit": "unit", "time": "time", "reward": {"column": "reward"}, "knobs": knobs, "method": method} | keys


def peak(rows):
    return {"reward": np.exp(-0.01 * (rows["a"] - 7) ** 2)}


@pytest.fixture(scope="module")
def fitted():
    log = fleet(peak)
    return log, *tune.run(log, spec())


def test_finds_the_peak_and_leaves_the_idle_knob_alone(fitted):
    _, _, plan = fitted
    assert plan.table["a"].is_between(6, 8).all()
    assert plan.table["b"].equals(plan.current["b"])
    assert any("keep their values: b" in note for note in plan.summary["notes"])
    assert any("independent units" in note for note in plan.summary["notes"])


def test_each_change_is_explained_and_each_kept_unit_has_a_reason(fitted):
    _, _, plan = fitted
    changed, kept = plan.table.filter(status="changed"), plan.table.filter(status="kept")
    assert plan.explanation["knob"].unique().to_list() == ["a"]
    np.testing.assert_allclose(plan.explanation["gain"], changed["gain"], atol=2e-6)
    assert len(kept) and (kept["reason"].str.len_chars() > 10).all() and (kept["gain"] == 0).all()


def test_the_curve_and_the_held_out_points_follow_the_truth(fitted):
    proposal = fitted[2].proposal
    curve = proposal.curves[0]
    np.testing.assert_allclose(
        np.log1p(curve.gain) - np.log1p(curve.gain[7]), -0.01 * (curve.values - 7) ** 2, atol=0.02
    )
    assert np.corrcoef(proposal.held_out.predicted, proposal.held_out.measured)[0, 1] > 0.95


def test_a_saved_model_plans_the_same(fitted, tmp_path):
    log, model, plan = fitted
    model.save(tmp_path / "model")
    again = tune.load(tmp_path / "model").recommend(log)
    assert again.table.equals(plan.table) and again.summary == plan.summary


def test_a_new_unit_with_one_row_is_planned_and_one_with_no_reward_is_kept(fitted):
    log, model, _ = fitted
    new = log.tail(2).with_columns(
        unit=pl.Series(["new", "silent"]), a=pl.lit(2, pl.Int64), reward=pl.Series([1.0, None])
    )
    table = model.recommend(pl.concat([log, new])).table
    assert table.filter(unit="new")["a"][0] > 4
    assert table.filter(unit="silent").select("status", "reason").row(0) == ("kept", "it has no usable row in the log")


def test_the_cap_takes_the_most_valuable_changes_and_frozen_units_stay(fitted):
    log, model, free = fitted
    first = free.table.sort("gain", descending=True)["unit"][0]
    plan = model.recommend(log, spec=spec(max_changes=5, frozen=[first]))
    changed = plan.table["status"] == "changed"
    assert changed.sum() == 5 and plan.current.filter(changed)["a"].max() <= 2
    assert "frozen" in plan.table.filter(unit=first)["reason"][0]
    assert plan.table["reason"].str.contains("max_changes").any()


def test_narrower_limits_hold_even_where_the_current_value_is_outside_them(fitted):
    log, model, _ = fitted
    plan = model.recommend(log, spec=spec(a={"max": 6, "max_change": 3}, knobs={"b": RANGE | {"max": 8}}))
    changed = plan.table["status"] == "changed"
    assert plan.table.filter(changed)["a"].max() == 6 and plan.table.filter(changed)["b"].max() == 8
    assert (plan.table["a"] - plan.current["a"]).abs().max() == 3


def test_a_shared_knob_ends_equal_across_its_site():
    def by_site(rng, units, days):
        return np.stack([rng.integers(0, 11, (units // 3, days)).repeat(3, axis=0), rng.integers(0, 11, (units, days))])

    log = fleet(lambda r: {"reward": np.exp(-0.01 * (r["a"] - 5 - 2 * r["size"]) ** 2)}, draw=by_site)
    _, plan = tune.run(log, spec(static=["size"], a={"shared_by": "site"}))
    chosen = plan.table["a"].to_numpy().reshape(-1, 3)
    assert (chosen == chosen[:, :1]).all()
    assert np.corrcoef(chosen[:, 0], log.filter(day=0)["size"].to_numpy().reshape(-1, 3).mean(axis=1))[0, 1] > 0.7


def test_continuous_and_unordered_knobs_with_a_goal_of_less():
    def cost(rows):
        return {"reward": np.exp(0.02 * (rows["a"] - 3.3) ** 2 + 0.2 * (rows["b"] != 1))}

    log = fleet(cost, draw=lambda rng, *shape: np.stack([rng.uniform(0, 10, shape), rng.integers(0, 3, shape)]))
    log = log.with_columns(pl.col("b").replace_strict({0: "x", 1: "None", 2: "z"}))
    knobs = {"a": {"min": 0, "max": 10}, "b": {"choices": ["x", "None", "z"]}}
    _, plan = tune.run(log, spec(knobs=knobs, reward={"column": "reward", "goal": "min"}))
    assert (plan.table["b"] == "None").all() and (plan.table["a"] - 3.3).abs().max() < 1.2
    assert 0.2 < plan.summary["gain"] < 0.6


def test_a_rising_curve_is_not_followed_past_what_was_tried():
    log = fleet(lambda r: {"reward": np.exp(0.05 * r["a"])}, draw=lambda rng, *shape: rng.integers(0, 6, (2, *shape)))
    assert tune.run(log, spec())[1].table["a"].unique().to_list() == [5]


def trade_off(rows):
    return {"reward": np.exp(0.04 * rows["a"] + 0.01 * rows["b"]), "drops": np.exp(0.08 * rows["a"] - 0.03 * rows["b"])}


def drops(table):
    return trade_off({name: table[name].to_numpy() for name in "ab"})["drops"]


def test_a_guardrail_that_opposes_the_reward_holds_and_leaves_a_gain():
    _, plan = tune.run(fleet(trade_off), spec(guardrails={"drops": {"goal": "min", "tolerance": 0.02}}))
    assert drops(plan.table).mean() <= 1.02 * drops(plan.current).mean()
    assert (drops(plan.table) <= 1.08 * drops(plan.current)).all()
    assert plan.summary["gain_low"] > 0.05 and plan.summary["guardrails"]["drops"]["resolved"]


def test_no_unit_is_taken_past_an_absolute_limit():
    _, plan = tune.run(fleet(trade_off), spec(guardrails={"drops": {"goal": "min", "limit": 1.3}}))
    assert (drops(plan.table) <= np.maximum(drops(plan.current), 1.3) * 1.01).all()
    assert plan.summary["gain_low"] > 0.05


def test_a_guardrail_lost_in_noise_is_called_unresolved():
    log = fleet(peak).with_columns(drops=np.random.default_rng(1).lognormal(0, 0.7, 600))
    summary = tune.run(log, spec(guardrails={"drops": {"goal": "min", "tolerance": 0.01}}))[1].summary
    assert summary["changed"] > 30 and not summary["guardrails"]["drops"]["resolved"]
    assert any("too noisy" in note for note in summary["notes"])


@pytest.mark.parametrize(("limit", "resolved"), [(1.3, False), (100, True)])
def test_a_limit_lost_in_noise_is_resolved_only_if_it_is_far_away(limit, resolved):
    log = fleet(peak).with_columns(drops=np.random.default_rng(1).lognormal(0, 0.7, 600))
    summary = tune.run(log, spec(guardrails={"drops": {"goal": "min", "limit": limit}}))[1].summary
    assert summary["changed"] > 30 and summary["guardrails"]["drops"]["resolved"] is resolved


def test_a_plan_does_not_win_by_shedding_users():
    log = fleet(lambda r: {"reward": np.exp(0.03 * r["a"] + 0.02 * r["b"]), "users": 50 * np.exp(-0.05 * r["a"])})
    weighted = spec(reward={"column": "reward", "weight": "users"})
    model, plan = tune.run(log, weighted)
    assert (plan.table["a"] <= plan.current["a"]).all() and plan.table["b"].mean() > 9
    assert model.recommend(log, spec=weighted | {"served_tolerance": 1}).table["a"].mean() > 9


def test_a_gain_that_is_the_neighbours_loss_is_not_taken(tmp_path):
    def ring(rows):
        a = rows["a"].reshape(150, -1)
        around = (np.roll(a, 1, axis=0) + np.roll(a, -1, axis=0)).ravel() / 2
        return {"reward": np.exp(0.03 * rows["a"] - 0.05 * around + 0.01 * rows["b"])}

    pairs = [(f"u{n:03}", f"u{(n + step) % 150:03}") for n in range(150) for step in (1, -1)]
    pl.DataFrame(pairs, ["unit", "neighbour"], orient="row").write_csv(tmp_path / "ring.csv")
    log = fleet(ring, units=150)
    selfish, shared = (tune.run(log, spec(**keys))[1] for keys in ({}, {"neighbours": str(tmp_path / "ring.csv")}))
    assert selfish.table["a"].mean() > 9 and shared.table["a"].mean() < 4
    level = (
        log["reward"] / ring(log.to_dict() | {"a": log["a"].to_numpy(), "b": log["b"].to_numpy()})["reward"]
    ).to_numpy()
    now, then = (
        level.reshape(150, -1).mean(axis=1) @ ring({k: t[k].to_numpy() for k in "ab"})["reward"]
        for t in (shared.current, shared.table)
    )
    assert shared.summary["gain_low"] < then / now - 1 < shared.summary["gain_high"]


def test_an_hourly_plan_follows_the_hour():
    def tidal(rows):
        return {"reward": np.exp(-0.01 * (rows["a"] - 5 - 3 * np.cos(rows["hour"] * np.pi / 12)) ** 2)}

    log = fleet(tidal, hours=12)
    model, daily = tune.run(log, spec())
    midnight = model.recommend(log, hold="1h")
    noon = model.recommend(log.filter((pl.col("day") < 9) | (pl.col("hour") < 12)), hold="1h")
    assert noon.table["a"].mean() < 3.5 < daily.table["a"].mean() < 6.5 < midnight.table["a"].mean()


def held(rng, units, days):
    return rng.integers(0, 11, (2, units, 1)).repeat(days, axis=2)


def test_units_that_never_changed_are_compared_if_their_settings_look_drawn_by_lot():
    plan = tune.run(fleet(lambda r: {"reward": np.exp(0.1 * r["a"])}, 200, 2, held), spec())[1]
    assert plan.table["a"].mean() > plan.current["a"].mean() + 2
    assert plan.summary["gain_low"] == 0 < plan.summary["gain"]


def test_units_that_never_changed_are_kept_if_something_hidden_chose_their_settings():
    hidden = np.random.default_rng(1).normal(size=200)

    def by_habit(rng, units, days):
        return np.rint(5 + 2 * hidden[:, None] + rng.normal(size=(2, units, 1))).clip(0, 10).repeat(days, axis=2)

    plan = tune.run(fleet(lambda r: {"reward": np.exp(hidden[r["number"]])}, 200, 2, by_habit), spec())[1]
    assert plan.summary["changed"] == 0 and any("would mislead" in note for note in plan.summary["notes"])


def test_a_knob_that_only_differs_between_units_takes_no_credit_for_their_levels():
    def b_is_held(rng, units, days):
        return np.stack([rng.integers(0, 11, (units, days)), held(rng, units, days)[0]])

    log = fleet(lambda r: {"reward": peak(r)["reward"] * np.exp(0.5 * r["b"])}, 500, 4, b_is_held)
    plan = tune.run(log, spec())[1]
    assert plan.table["b"].equals(plan.current["b"]) and plan.table["a"].is_between(6, 8).all()


def test_a_stored_model_of_version_1_predicts_what_it_did():
    model, stored = tune.load(STORED / "default-1.trimtab"), pl.read_csv(STORED / "plan.csv")
    gain = model.score(STORED / "log.csv", STORED / "plan.csv").table["gain"]
    # Version 1 took one fixed part off all gains.
    np.testing.assert_allclose(gain / gain.sum(), stored["gain"] / stored["gain"].sum(), atol=1e-4)
    plan = model.recommend(STORED / "log.csv").table
    assert plan["status"].equals(stored["status"]) and plan["gain"].sum() > 0.95 * gain.sum()


def test_the_network_keeps_a_plan_off_a_cliff_that_runs_across_knobs():
    def cliff(rows):
        return {"reward": (1 + rows["a"]) * (rows["a"] <= rows["b"] * 0.7 + 2 * np.tanh(rows["size"])) + 1e-3}

    log = fleet(cliff)
    plan = tune.run(log, spec(static=["size"], method={"without": []}))[1]
    size = log.filter(day=0)["size"].to_numpy()
    reached = cliff({"size": size} | {name: plan.table[name].to_numpy() for name in "ab"})["reward"]
    assert (reached < 0.01).mean() <= 0.1 and reached.mean() > 0.75 * (1 + np.floor(7 + 2 * np.tanh(size))).mean()


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_reward_that_never_varies_changes_nothing(value):
    summary = tune.run(fleet(peak, units=20).with_columns(reward=pl.lit(value)), spec())[1].summary
    assert (summary["changed"], summary["gain"]) == (0, 0)


def test_a_reward_below_zero_is_raised():
    plan = tune.run(fleet(lambda r: {"reward": -10 - 0.1 * (r["a"] - 7) ** 2}), spec())[1]
    assert (plan.table["a"] - 7).abs().mean() < 1 and plan.summary["gain"] > 0.05
