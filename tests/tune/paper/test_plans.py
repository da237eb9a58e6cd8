"""The preset as a whole, on fleets with a known truth."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.tune.paper import fleets, twins
from trimtab import tune

KNOBS = list(fleets.SPEC["knobs"])


def test_the_plan_finds_each_bands_best_setting_and_knows_its_gain(plan, log):
    table = fleets.with_facts(plan.table, log)
    assert (table["tilt"].to_numpy() == np.where(table["band"] == "low", 1, 3)).all()
    assert (table["power"] - 16).abs().max() < 1
    assert table.select("timer", "mode").unique().rows() == [(320, "greedy")]
    assert plan.summary["gain"] == pytest.approx(fleets.true_gain(plan, log), abs=0.04)
    assert plan.summary["gain_low"] < plan.summary["gain"] < plan.summary["gain_high"]
    assert plan.summary["guardrails"]["drops"]["change"] > 0.1


def test_a_knob_that_never_moved_is_left_alone(plan):
    assert (plan.table["idle"] == 2).all()
    assert any("never moved" in note and "idle" in note for note in plan.summary["notes"])


def test_a_plan_that_leaves_the_logged_values_says_so(log, plan):
    narrow = log.filter(pl.col("power") < 13)
    model, bold = tune.run(narrow, fleets.SPEC, "paper")
    assert bold.table["power"].max() > 13
    for summary in (bold.summary, model.evaluate(narrow).summary):
        assert "beyond every logged value of: power." in summary["notes"][0]
    assert not any("beyond" in note for note in plan.summary["notes"])


def test_curves_peak_where_the_truth_does(plan):
    power, mode = plan.proposal.curves[1], plan.proposal.curves[3]
    assert power.values[power.gain.argmax()] == pytest.approx(16, abs=1)
    assert mode.gain[1] - mode.gain[0] == pytest.approx(0.15, abs=0.03)
    assert all(curve.logged.sum() == pytest.approx(1) for curve in plan.proposal.curves)


def test_a_units_gain_is_that_of_its_rounded_setting(model, study, log):
    plan = model.recommend(log, "12h")
    members = [jax.tree.map(lambda leaf, at=at: leaf[at], model.pipeline.model.members) for at in range(5)]
    context = study.scales.clock(np.array(study.log.end)), study.examples.static[0], study.examples.counters[58:60]
    new, old = (
        twins.objective(members, *context, study.grid.encode(settings[0]), 0)
        for settings in (plan.proposal.settings, study.log.current)
    )
    assert plan.table["gain"][0] == pytest.approx(np.expm1(study.scales.spread[0] * (new - old)), abs=1e-4)


def test_every_search_gains_and_ascent_beats_the_policy_alone(model, log, plan):
    alone, random = (
        fleets.true_gain(model.recommend(log, spec=fleets.spec(method={"search": search})), log)
        for search in ("policy", "random")
    )
    assert 0.2 < alone < random == pytest.approx(fleets.true_gain(plan, log), abs=0.02)


def test_limits_hold(model, log):
    knobs = {"tilt": {"max_change": 1}, "power": {"max": 14}, "timer": {"max_change": 40}}
    plan = model.recommend(log, spec=fleets.spec(knobs, frozen=["003"], max_changes=25))
    changed = plan.table["status"] == "changed"
    new, old = plan.table.filter(changed), plan.current.filter(changed)
    assert len(new) == plan.summary["changed"] == 25
    assert (new["tilt"] - old["tilt"]).abs().max() == 1
    assert (new["timer"] - old["timer"]).abs().max() <= 40
    assert new["power"].max() <= 14
    assert plan.table.row(3, named=True)["reason"] == "frozen by the spec"
    assert_frame_equal(plan.table.filter(~changed).select(plan.current.columns), plan.current.filter(~changed))


def test_a_shared_knob_ends_equal(model, log):
    plan = model.recommend(log, spec=fleets.spec({"power": {"shared_by": "band"}}))
    assert fleets.with_facts(plan.table, log).select("band", "power").n_unique() == 2
    assert fleets.true_gain(plan, log) > 0.3


# A unit that is past a limit already changes only if it credibly gets no worse, so a limit leaves less to gain.
@pytest.mark.parametrize(("rail", "gain"), [({"tolerance": 0.3}, 0.2), ({"tolerance": 10.0, "limit": 0.015}, 0.1)])
def test_a_guardrail_stops_the_setting_that_would_break_it(model, log, rail, gain):
    plan = model.recommend(log, spec=fleets.spec(guardrails={"drops": {"goal": "min"} | rail}))
    assert (fleets.drops(plan.table) <= fleets.drops(plan.current)).all()
    assert fleets.true_gain(plan, log) > gain


def test_profiles_are_the_only_settings_chosen(model, log, tmp_path):
    profiles = [
        (1, 16.0, 320, "fair", 2),
        (3, 16.0, 320, "fair", 2),
        (0, 10.0, 0, "fair", 2),
        (3, 16.0, 320, "greedy", 0),
    ]
    pl.DataFrame(profiles, KNOBS, orient="row").write_csv(tmp_path / "profiles.csv")
    plan = model.recommend(log, spec=fleets.spec(profiles=str(tmp_path / "profiles.csv")))
    changed = fleets.with_facts(plan.table, log).filter(status="changed")
    assert set(changed.select(KNOBS).rows()) == set(profiles[:2])
    assert set(changed.select("band", "tilt").rows()) == {("low", 1), ("high", 3)}


def test_new_units_new_categories_and_missing_values_get_a_plan(model, log):
    def newcomer(name, **columns):
        values = (pl.lit(value, log.schema[key]).alias(key) for key, value in columns.items())
        return log.filter(cell="000").tail(1).with_columns(pl.lit(name).alias("cell"), *values)

    new = [
        newcomer("n1", band="mid", users=None, height=None),
        newcomer("n2", throughput=None),
        newcomer("n3", tilt=None),
    ]
    plan = model.recommend(pl.concat([log, *new]))
    assert plan.table.tail(3)["status"].to_list() == ["changed", "kept", "kept"]
    assert "no usable row" in plan.table["reason"][-2]
    assert "current tilt is missing" in plan.table["reason"][-1]
    assert plan.table["gain"].is_finite().all()
    assert any("band is new" in note for note in plan.summary["notes"])
    assert sum(plan.summary["left_out"].values()) == 2


def test_a_fleet_that_grows_compiles_nothing_and_an_executor_changes_nothing(model, log, plan, caplog):
    submitted = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *task):
            submitted.append(task)
            return super().submit(*task)

    with jax.log_compiles(), Counting(2) as executor:
        again = tune.fit(log, fleets.SPEC, "paper", executor=executor)
        assert len(submitted) == 5
        assert_frame_equal(again.recommend(log, executor=executor).table, plan.table, check_exact=True)
        assert len(submitted) > 5
        for cells in (41, 300):
            grown = fleets.log(cells, days=3)
            tune.fit(grown, fleets.spec(method={"train_steps": 25}), "paper").recommend(grown)
        assert "Compiling" not in caplog.text
        jax.jit(lambda value: value + 1)(0)
        assert "Compiling" in caplog.text


def daily(**columns):
    days = len(next(iter(columns.values())))
    return pl.DataFrame({"day": np.datetime64("2026-01-01") + np.arange(days).astype("timedelta64[D]"), **columns})


@pytest.mark.slow
def test_one_unit_with_one_knob_and_nothing_else():
    rng = np.random.default_rng(0)
    level = np.append(rng.uniform(0, 1, 299), 0.95)
    log = daily(level=level, cost=10 * (level - 0.3) ** 2 - 1 + rng.normal(0, 0.05, 300))
    spec = {"time": "day", "reward": {"column": "cost", "goal": "min"}, "knobs": {"level": {"min": 0, "max": 1}}}
    spec["method"] = {"width": 16, "train_steps": 300}
    plan = tune.run(log, spec, "paper")[1]
    assert plan.table["level"].item() == pytest.approx(0.3, abs=0.07)
    assert plan.summary["gain"] == pytest.approx(4.225 / 3.225, abs=0.15)
    for poor in (log.head(1), log.head(2), log.with_columns(cost=0.0)):
        model, plan = tune.run(poor, spec, "paper")
        assert np.isfinite(model.evaluate(poor).summary["gain"])
    assert plan.summary["changed"] == plan.summary["gain"] == 0


@pytest.mark.slow
def test_fifty_knobs_in_profiles(tmp_path):
    rng, names = np.random.default_rng(0), [f"k{number}" for number in range(50)]
    profiles = rng.integers(0, 2, (6, 50))
    pl.DataFrame(profiles, names).write_csv(tmp_path / "profiles.csv")
    ran = np.append(rng.integers(0, 6, 3999), 0)
    rewards = 10.0 + ran + rng.normal(0, 0.5, 4000)
    log = daily(**dict(zip(names, profiles[ran].T, strict=True)), speed=rewards, odds=np.full(4000, 1 / 6))
    knobs = {name: {"choices": [0, 1]} if number % 2 else {"values": [0, 1]} for number, name in enumerate(names)}
    spec = {"time": "day", "reward": {"column": "speed"}, "knobs": knobs, "propensity": "odds"}
    spec |= {"profiles": str(tmp_path / "profiles.csv"), "method": {"width": 16, "train_steps": 200}}
    model, plan = tune.run(log, spec, "paper")
    assert [int(value) for value in plan.table.select(names).row(0)] == profiles[5].tolist()

    summary = model.evaluate(log).summary
    assert summary["propensities"] == "given"
    assert summary["gain"] == pytest.approx(0.5, abs=0.03)
    assert summary["estimates"]["direct"]["value"] == pytest.approx(15, abs=0.2)
    for name in ("ips", "self_normalised", "doubly_robust"):
        assert summary["estimates"][name]["value_low"] < 15 < summary["estimates"][name]["value_high"]
