import json
import re
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError


def verified(plan, days, loaded=None, edit=lambda log: log, **keys):
    trial = tune.draw_trial(plan.folder)
    later = plan.world.run(trial.table if loaded is None else loaded(trial.table), days)
    return tune.verify_trial(
        edit(later.log.join(trial.table["unit", "arm"], on="unit")), plan.spec | keys, trial, plan.world.end
    )


def test_a_good_plan_is_measured_and_rolled_out(planned, cli, tmp_path, browser):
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
    assert result["gain_low"] < plan.world.score(plan.table).gain < result["gain_high"]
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
        tune.draw_trial(plan.folder, share=1.5)
    with pytest.raises(InputError, match="not the folder of a plan"):
        tune.draw_trial(plan.folder.parent)


def test_a_guardrail_that_is_too_noisy_to_clear_waits_and_says_what_would(planned):
    def edit(log):
        return log.with_columns(drops=np.random.default_rng(1).lognormal(0, 1.5, len(log)))

    result = verified(planned(), 14, edit=edit, guardrails={"drops": {"goal": "min", "tolerance": 0.02}})
    assert (result.verdict, result.needs_attention) == ("wait", False)
    enough = float(re.search(r"a tolerance of ([\d.]+)%", result.summary["reason"])[1]) / 100
    assert (
        verified(planned(), 14, edit=edit, guardrails={"drops": {"goal": "min", "tolerance": enough}}).verdict
        == "roll out"
    )


@pytest.mark.parametrize("loss", ["rows", "last day", "whole units", "guardrail", "dead guardrail"])
def test_planned_units_that_go_silent_count_against_the_plan(planned, world, loss):
    since = world.end + timedelta(days={"last day": 6, "whole units": -9, "dead guardrail": 2}.get(loss, 0))
    gone = (pl.col("arm") == "plan") & (pl.col("unit") < "U12") & (pl.col("time") >= since)

    def edit(log):
        log = log.with_columns(drops=pl.when(~gone).then(1.0).otherwise(0.0 if "dead" in loss else None))
        return log if "guardrail" in loss else log.filter(~gone)

    keys = {"reward": {"column": "reward"}, "guardrails": {"drops": {"goal": "min", "tolerance": 0.1}}}
    result = verified(planned(), 7, edit=edit, **keys)
    assert result.verdict == "wait" and result.needs_attention and "gone silent" in result.summary["reason"]


def test_harm_outside_the_chosen_hours_and_under_an_error_code_rolls_back(planned, world):
    def edit(log):
        harmed = (pl.col("arm") == "plan") & (pl.col("time") >= world.end) & (pl.col("time").dt.hour() > 6)
        coded = (pl.col("arm") == "hold") & (pl.col("time") == world.end)
        return log.with_columns(drops=pl.when(coded).then(65535).otherwise(1 + 0.5 * harmed))

    keys = {"rows": {"hours": [1, 2, 3]}, "guardrails": {"drops": {"goal": "min", "tolerance": 0.1}}}
    assert verified(planned(), 3, edit=edit, **keys).verdict == "roll back"


def test_arms_that_were_not_drawn_by_lot_are_refused(planned, world, tmp_path):
    plan = planned()
    trial = tune.draw_trial(plan.folder)
    trial.write(tmp_path / "trial")
    log = world.run(trial.table, 2).log
    worst = world.log.group_by("unit").agg(pl.col("reward").mean()).sort("reward")["unit"][:25].implode()
    picked = trial.table.with_columns(
        arm=pl.when(pl.col("unit").is_in(worst)).then(pl.lit("plan")).otherwise(pl.lit("hold"))
    )
    picked.write_csv(tmp_path / "trial/trial.csv")
    for table in (picked, picked.drop("draw"), trial.table.drop("draw"), tmp_path / "trial"):
        with pytest.raises(InputError, match=r"drawn by lot.*tune assess"):
            tune.verify_trial(log, plan.spec, table, world.end)
    assert tune.verify_trial(log, plan.spec, trial.table, world.end).summary["gain"] > 0


def test_waves_are_nested_and_a_later_one_measures_the_whole_gain(planned, world):
    plan = planned()
    waves = [tune.draw_trial(plan.folder, share) for share in (0.1, 0.3, 0.6, 1)]
    arms = [set(wave.table.filter(arm="plan")["unit"]) for wave in waves]
    assert list(map(len, arms)) == [6, 18, 36, 60] and arms[0] < arms[1] < arms[2]
    first = world.run(waves[1].table, 4)
    result = tune.verify_trial(first.run(waves[2].table, 7).log, plan.spec, waves[2], first.end)
    assert result.summary["gain"] == pytest.approx(world.score(plan.table).gain, rel=0.3)
    assert "of the units had the plan from an earlier wave" in result.summary["notes"][0]


@pytest.mark.parametrize("edit", ["thinned", "vetoed", "moved"])
def test_an_edited_plan_never_shows_its_old_promise(planned, world, edit):
    plan = planned()
    promised = tune.draw_trial(plan.folder).summary["promised_gain"]
    table = pl.read_csv(plan.folder / "plan.csv")
    status = pl.when(pl.col("unit") < "U30").then(pl.lit(" Kept")).otherwise(pl.lit("changed"))
    edited = {"thinned": table[29:], "vetoed": table.with_columns(status=status), "moved": table.with_columns(knob_1=0)}
    edited[edit].write_csv(plan.folder / "plan.csv")
    trial = tune.draw_trial(plan.folder)
    assert promised > 0 and trial.summary["promised_gain"] is None and f"{promised:.1%}" not in trial.length
    assert (tune.export_changes(plan.folder).changes["unit"].min() >= "U30") == (edit != "moved")


def test_a_wild_day_before_the_start_hides_no_breach(planned, world):
    def edit(log):
        harm = pl.when(pl.col("time") >= world.end).then(2).when(pl.col("time").dt.day() == 2).then(30).otherwise(1)
        return log.with_columns(drops=pl.when(pl.col("arm") == "plan").then(harm).otherwise(1.0))

    assert verified(planned(), 7, edit=edit, guardrails={"drops": {"goal": "min"}}).verdict != "roll out"
