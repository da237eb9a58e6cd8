import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

from trimtab import tune
from trimtab.errors import InputError
from trimtab.tune.data.log import Neighbours
from trimtab.tune.evaluation.trials.arms import cluster, draw_arms, exposure
from trimtab.tune.evaluation.trials.contrast import LEVEL, Design, Totals, level_on_day, mean_effect, total_effect


def grid(side):
    index = np.arange(side * side).reshape(side, side)
    one = np.concatenate([index[1:].ravel(), index[:, 1:].ravel()])
    other = np.concatenate([index[:-1].ravel(), index[:, :-1].ravel()])
    return Neighbours(np.append(one, other), np.append(other, one), np.ones(2 * len(one)))


def grid_design(rng, side=20):
    pairs = grid(side)
    clusters = cluster(np.arange(side * side), pairs, side)
    planned = draw_arms(np.bincount(clusters), 0.5, rng)[clusters]
    return Design(planned, exposure(planned, pairs), clusters), pairs


def verified(plan, days, loaded=None, edit=lambda log: log, **keys):
    trial = tune.draw_trial(plan.folder)
    later = plan.world.run(trial.table if loaded is None else loaded(trial.table), days)
    return tune.verify_trial(
        edit(later.log.join(trial.table["unit", "arm"], on="unit")), plan.spec | keys, trial, plan.world.end
    )


def test_neighbours_and_bundles_stay_in_one_arm():
    design, pairs = grid_design(np.random.default_rng(0))
    assert np.mean(design.planned[pairs.unit] == design.planned[pairs.neighbour]) > 0.85
    assert design.planned.mean() == pytest.approx(0.5, abs=0.06)
    bundle = np.arange(400) // 4
    assert (np.ptp(cluster(bundle, pairs, 20).reshape(-1, 4), axis=1) == 0).all()


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_every_cluster_has_the_same_chance(share):
    rng = np.random.default_rng(0)
    chances = np.mean([draw_arms(np.arange(21.0), share, rng) for _ in range(1500)], axis=0)
    assert chances == pytest.approx(np.full(21, round(share * 21) / 21), abs=0.07)


def test_what_one_arm_takes_from_the_other_is_no_gain_and_no_loss():
    design, pairs = grid_design(np.random.default_rng(0))
    users, taken = np.ones(400), 1 + 0.3 * (design.planned - design.exposure)
    assert mean_effect(design, Totals(users, users), Totals(taken, users)).value == pytest.approx(0, abs=1e-6)
    blind = replace(design, exposure=design.planned.astype(float))
    assert mean_effect(blind, Totals(users, users), Totals(taken, users)).value > 0.04
    handed = users + 0.1 * np.bincount(pairs.unit, 1.0 * design.planned[pairs.neighbour] - design.planned[pairs.unit])
    assert total_effect(design, users, handed).value == pytest.approx(0, abs=1e-6)
    assert total_effect(design, users, handed - 0.05 * design.planned).value == pytest.approx(-0.05)


def test_the_looks_of_two_years_together_keep_the_level():
    days = np.arange(1, 731)
    scores = np.random.default_rng(0).standard_normal((10_000, len(days)), np.float32).cumsum(axis=1) / np.sqrt(days)
    errs = (np.abs(scores) > -ndtri([level_on_day(day) / 2 for day in days])).any(axis=1)
    assert errs.mean() == pytest.approx(LEVEL, abs=3 * np.sqrt(LEVEL / len(errs)))


def test_daily_looks_at_200_trials_with_no_effect_rarely_show_a_gain():
    """Units of very unequal size, with lasting shifts that whole clusters share, and three weeks of looks."""
    rng, alarms, naive = np.random.default_rng(0), 0, 0
    clusters = np.arange(96) // 4
    for _ in range(200):
        weight, level = np.exp(rng.normal(size=(2, 96)) * [[0.8], [0.4]])
        planned = draw_arms(np.bincount(clusters, weight * level), 0.5, rng)[clusters]
        days = level * np.exp(
            0.1 * rng.normal(size=(28, 96)) + 0.01 * rng.normal(size=(28, 24)).cumsum(axis=0)[:, clusters]
        )
        design, before = Design(planned, planned * 1.0, clusters), Totals(weight * days[:7].mean(axis=0), weight)
        effects = [
            mean_effect(design, before, Totals(weight * days[7:day].mean(axis=0), weight)) for day in range(8, 29)
        ]
        alarms += any(effect.interval(level_on_day(day)).low > 0 for day, effect in enumerate(effects, 1))
        naive += any(effect.interval(2 * LEVEL).low > 0 for effect in effects)
    assert alarms <= 10 < naive


def test_a_good_plan_is_rolled_out_by_the_day_that_the_trial_named(planned, cli, tmp_path, browser):
    plan = planned()
    assert cli("tune", "trial", plan.folder, "--out", tmp_path / "trial").status == 0
    table, summary = (
        pl.read_csv(tmp_path / "trial/trial.csv"),
        json.loads((tmp_path / "trial/summary.json").read_text()),
    )
    assert table.columns[:-2] == ["unit", "arm", *plan.spec["knobs"]] and summary["plan"] == 30
    for arm, settings in (("plan", plan.table), ("hold", plan.world.current)):
        assert len(table.filter(arm=arm).join(settings.cast({pl.Float64: pl.Int64}), on=settings.columns)) == 30
    later = plan.world.run(table, summary["days_needed"])
    assert later.run(pl.read_csv(tmp_path / "trial/rollback.csv")).current.equals(plan.world.current)
    [log], spec = later.write(tmp_path / "later")
    done = cli(
        "tune",
        "verify",
        log,
        "--spec",
        spec,
        "--trial",
        tmp_path / "trial/trial.csv",
        "--start",
        plan.world.end,
        "--out",
        tmp_path / "v",
    )
    result = json.loads((tmp_path / "v/summary.json").read_text())
    assert (done.status, result["off_setting"]) == (0, [])
    assert 0 < result["gain_low"] < plan.world.score(plan.table).gain < result["gain_high"]
    assert verified(plan, 7).verdict == "roll out"
    assert "whole fleet" in browser(tmp_path / "v/report.html").inner_text("body")


def test_the_goal_and_the_sign_of_the_reward_are_respected(planned):
    plan = planned()
    assert verified(plan, 3, reward={"column": "reward", "goal": "min"}).verdict == "roll back"
    gain = verified(plan, 3, reward={"column": "reward"}).summary["gain"]
    result = verified(plan, 3, reward={"expression": "-reward", "goal": "min"})
    assert (result.verdict, result.summary["gain"]) == ("roll out", pytest.approx(gain, abs=0.02))


def test_a_plan_that_changes_nothing_waits(planned, world):
    result = verified(planned(world.current), 3)
    assert result.verdict == "wait" and result.summary["gain_low"] < 0 < result.summary["gain_high"]


@pytest.mark.parametrize(
    ("rail", "before", "verdict"),
    [
        ({"tolerance": 0.02}, 1.0, "roll back"),
        ({"tolerance": 0.2}, 1.0, "roll out"),
        ({"tolerance": 0.2, "limit": 1.05}, 1.0, "roll back"),
        ({"limit": 1.05}, 1.0, "roll back"),
        ({"limit": 2}, 1.0, "roll out"),
        ({"tolerance": 0.2}, 0.0, "roll back"),
    ],
)
def test_guardrails_decide_too(planned, world, rail, before, verdict):
    def edit(log):
        return log.with_columns(drops=before + 0.1 * ((pl.col("arm") == "plan") & (pl.col("time") >= world.end)))

    assert verified(planned(), 7, edit=edit, guardrails={"drops": {"goal": "min", **rail}}).verdict == verdict


def test_a_plan_that_sheds_users_is_rolled_back(planned, world):
    def edit(log):
        return log.with_columns(
            pl.col("users") * (1 - 0.1 * ((pl.col("arm") == "plan") & (pl.col("time") >= world.end)))
        )

    result = verified(planned(), 3, edit=edit)
    assert result.verdict == "roll back" and "served weight" in result.summary["reason"]


def test_units_that_did_not_get_their_setting_are_noticed(planned):
    plan = planned()
    skipped = tune.draw_trial(plan.folder).table.filter(arm="plan")["unit"][:8].to_list()
    result = verified(plan, 7, loaded=lambda table: table.filter(~pl.col("unit").is_in(skipped)))
    assert result.summary["off_setting"] == skipped and ", not " in result.off_setting["differences"][0]
    assert result.summary["gain_low"] < plan.world.score(plan.table).gain < result.summary["gain_high"]
    result = verified(plan, 7, loaded=lambda table: table.head(6))
    assert result.verdict == "wait" and "not on their trial setting" in result.summary["reason"]


def test_short_logs_and_wrong_starts(planned, world):
    plan = planned()
    assert verified(plan, 1, edit=lambda log: log.filter(pl.col("time").dt.hour() < 12)).verdict == "wait"
    assert "little from before" in str(
        verified(plan, 2, edit=lambda log: log.filter(pl.col("time") >= world.end)).summary
    )
    with pytest.raises(InputError, match="no row from the trial's start"):
        verified(plan, 0)
    with pytest.raises(InputError, match="share"):
        tune.draw_trial(plan.folder, share=1)
    with pytest.raises(InputError, match="not the folder of a plan"):
        tune.draw_trial(plan.folder.parent)
