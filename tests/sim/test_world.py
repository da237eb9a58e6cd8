"""Writing a world, running it on, and scoring plans."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.sim import cells, synthetic
from trimtab.tune.data.gather import gather
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.schema import load_spec


@pytest.fixture(scope="module")
def world():
    return synthetic.simulate(units=200, days=2)


def test_a_seed_fixes_the_log():
    first, again, other = (cells.simulate(9, days=2, seed=seed).log for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first["throughput"].equals(other["throughput"])


def test_the_score_is_what_running_the_plan_measures(world):
    plan = world.best_plan()

    def measured(plan, seed):
        day = next(world.run(plan, seed=seed).daily_logs(first=2))
        return np.average(day["reward"], weights=day["users"])

    assert world.score(plan).gain > 0.1
    assert measured(plan, 1) / measured(None, 2) - 1 == pytest.approx(world.score(plan).gain, abs=0.015)
    assert measured(plan, 1) == pytest.approx(world.mean_reward(plan), rel=0.01)


def test_a_plan_may_be_text_shuffled_or_partial(world):
    plan = world.best_plan()
    assert world.score(plan.cast(pl.String).reverse()).gain == world.score(plan).gain
    gains = world.score(plan.head(10).drop("knob_1")).unit_gains
    assert gains[:10].max() > 0
    assert not gains[10:].any()


def test_a_plan_for_another_world_is_refused(world):
    with pytest.raises(InputError, match="stranger"):
        world.score(pl.DataFrame({"unit": ["stranger"], "knob_1": [1]}))
    with pytest.raises(InputError, match="no column 'unit'"):
        world.score(pl.DataFrame({"cell": ["U001"]}))


def test_running_on_keeps_the_past(world):
    later = world.run(world.best_plan(), days=2)
    assert later.log.head(world.log.height).equals(world.log)
    assert later.end == world.end + timedelta(days=2)
    assert later.current.equals(world.best_plan())


def test_a_schedule_holds_each_row_until_the_next(world):
    times = [world.end + timedelta(hours=hours) for hours in (26, 1.5)]
    schedule = pl.DataFrame({"time": times, "unit": "U001", "knob_1": [1, 0]})
    for given in (schedule, schedule.with_columns(pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%SZ"))):
        log = pl.concat(world.run(given, days=2).daily_logs(first=2))
        assert log.filter(unit="U001")["knob_1"].to_list() == [world.current["knob_1"][0]] * 2 + [0] * 24 + [1] * 22
        assert log.filter(unit="U002")["knob_1"].n_unique() == 1


@pytest.mark.parametrize("options", [[], ["--parquet", "--extra-counters", 3, "--policy", "habits"]])
def test_the_command_writes_what_tune_reads(cli, tmp_path, options):
    outcome = cli("simulate", "cells", "--cells", 12, "--days", 2, "--out", tmp_path, *options)
    assert (outcome.status, outcome.err) == (0, "")
    spec = load_spec(tmp_path / "spec.toml")
    log = gather(sorted(tmp_path.glob("log*")), spec)
    assert (len(log.rows()), len(spec.knobs)) == (12 * 48, 14)
    assert len(log.neighbours.unit) > 12
    assert spec.space.is_listed(log.rows().settings).all()
    assert not Allowed(spec, log).pinned.any()


def test_the_command_refuses_an_unknown_form_and_writes_nothing(cli, tmp_path):
    outcome = cli("simulate", "fleet", "--form", "wavy", "--out", tmp_path / "out")
    assert outcome.status == 2
    assert "lopsided" in outcome.err
    assert not list(tmp_path.iterdir())
