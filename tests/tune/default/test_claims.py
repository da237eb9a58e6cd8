"""Small seeded versions of the studies in benchmarks/tune: share, coverage and false alarms."""

import numpy as np
import pytest

from trimtab import tune
from trimtab.sim import cells, synthetic


@pytest.mark.slow
def test_plans_get_most_of_the_gain_and_intervals_hold_it():
    shares, held, hurt = [], [], []
    forms = ["smooth", "lopsided", "saturating", "clashing", "cliff"]
    for seed, (form, policy) in enumerate((form, policy) for form in forms for policy in ("habits", "campaign")):
        world = synthetic.simulate(form, units=150, policy=policy, seed=seed)
        plan = tune.run(world.log, world.spec)[1]
        score = world.score(plan.table)
        shares.append(score.gain / world.score(world.best_plan()).gain)
        held.append(plan.summary["gain_low"] <= score.gain <= plan.summary["gain_high"])
        hurt.append(score.hurt())
    assert np.mean(shares) > 0.8 and sum(held) >= 8 and np.mean(hurt) <= 0.01


@pytest.mark.slow
def test_knobs_that_do_nothing_are_left_alone():
    worlds = [
        synthetic.simulate("none", 60, policy=policy, seed=seed)
        for seed in range(10)
        for policy in ("habits", "campaign")
    ]
    summaries = [tune.run(world.log, world.spec)[1].summary for world in worlds]
    assert sum(summary["changed"] > 0 for summary in summaries) <= 2
    assert sum(any("no effect of the knobs" in note for note in summary["notes"]) for summary in summaries) >= 18


@pytest.mark.slow
def test_cells_gain_without_shedding_users_or_raising_drops(tmp_path):
    world = cells.simulate(150, policy="habits", terrain="rural", seed=1)
    score = world.score(tune.run(world.log, world.write(tmp_path).spec)[1].table)
    assert score.gain > 0.1 and score.served > -0.01 and score.guardrail < 0.02


@pytest.mark.parametrize(("link", "matters"), [("s0_s2", True), ("s2_s1", False)])
def test_one_real_link_is_changed_only_where_power_matters(data, link, matters):
    spec = {
        "time": "timestamp",
        "counters": ["sender_receiver_SNR", "sender_receiver_RSSI"],
        "reward": {"column": "bits_per_second"},
        "knobs": {"sender_txpower": {"min": 10, "max": 20, "step": 1}},
    }
    plan = tune.run(data / f"radio/wifi_{link}.csv", spec)[1]
    assert (plan.table["sender_txpower"][0] > plan.current["sender_txpower"][0]) == matters
    assert (plan.summary["gain_low"] > 0) == matters and plan.summary["changed"] == matters
