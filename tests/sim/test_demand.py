import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.sim.demand import Options, fit_world
from trimtab.sim.demand_play import play, prepare
from trimtab.sim.demand_population import population
from trimtab.track import Tracker
from trimtab.track.data.history import read_history
from trimtab.track.spec.schema import load_spec


def world_of(groups=1, changes=None, **options):
    frame, spec = population(60, groups, minutes=60)
    spec = load_spec(spec | (changes or {}))
    return frame, spec, fit_world(read_history(frame, spec), spec, Options(**options))


def test_the_world_is_the_history_s_additive_model_with_attainable_targets():
    _, _, world = world_of()
    np.testing.assert_allclose(world.effect[0, 0], [0.022, 0, -0.022], atol=0.007)
    assert np.sqrt(world.noise[0, 1, 1]) == pytest.approx(0.008, rel=0.2)
    wish = world.target - world.baseline[:, 0]
    assert (wish <= world.effect[:, 0, 0]).all()
    assert (wish >= world.effect[:, 0, 2]).all()
    assert world.target.reshape(-1, 24).std(axis=1).mean() < 0.9 * world.baseline.reshape(-1, 24).std(axis=1).mean()


def test_the_world_s_options():
    plain, varied = world_of(2)[2], world_of(2, response=2, hourly=0.5, rebound=0.3, correlation=0.9, drift=0.2)[2]
    assert plain.effect[0, 1, 0] > 2 * plain.effect[0, 0, 0]
    np.testing.assert_allclose(varied.effect[[4, 16]], plain.effect[[4, 16]] * np.array([1, 3])[:, None, None])
    assert varied.rebound.sum() == pytest.approx(0.3)
    assert np.abs(varied.baseline - plain.baseline).max() > 0.005
    noise = (varied.past_load - varied.baseline[: varied.start])[:, 0]
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.9, abs=0.05)
    with pytest.raises(InputError, match="rebound is 2"):
        Options(rebound=2)


@pytest.mark.slow
def test_default_has_less_than_half_the_regret_of_paper_on_any_executor():
    _, spec, world = world_of(changes={"max_dear_time": 1.0})
    default, paper = prepare(world, spec, "default"), prepare(world, spec, "paper")
    best = play(world, paper._replace(policy="oracle"), 1).loss
    ours, theirs = (play(world, player, 8) for player in (default, paper))
    assert 0 < (ours.loss - best).sum() < 0.5 * (theirs.loss - best).sum()
    assert len(np.unique(theirs.error.sum(axis=1))) == 8
    with ThreadPoolExecutor(1) as executor:
        np.testing.assert_array_equal(play(world, paper, 8, executor=executor).error, theirs.error)


@pytest.mark.slow
def test_simulation_and_live_use_take_the_same_steps():
    frame, spec, world = world_of(
        changes={"method": {"probe": 0}, "holdout": 0, "min_duration": "2h"}, days=3, rebound=0.3
    )
    played = play(world, prepare(world, spec, "default"), 1)
    history = frame.with_columns(tariff=pl.lit("Normal"), kwh=world.past_load[:, 0])
    # The world replays the history's own dates, so the live tracker is given a calendar that does the same.
    tracker = Tracker.from_history(history, spec)
    dates = tracker.setup.calendar.dates
    object.__setattr__(tracker.setup.calendar, "dates", lambda rows: dates(rows % world.start))
    tracker.timeline._stretch.cache_clear()
    periods = frame.head(72).select(
        pl.col("time").dt.offset_by("60d"), "temperature", target=world.target[world.start :]
    )
    for row, period in enumerate(periods.iter_slices(1)):
        shares = tracker.decide(period).select(spec.tariffs).row(0)
        np.testing.assert_allclose(shares, played.first_shares[row], atol=1e-4)
        tracker.observe(period.select("time", kwh=played.first_load[row]))


@pytest.mark.slow
def test_the_command_writes_a_report_that_draws(cli, browser, tmp_path):
    options = ["--runs", 2, "--days", 30, "--groups", 2, "--day-ahead", "--rebound", 0.3]
    assert cli("track", "simulate", "--out", tmp_path, *options).status == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["best_error"] < summary["error"] < 0.8
    assert summary["dear_time"] <= 0.25
    assert len(pl.read_csv(tmp_path / "regret.csv")) == 30
    assert browser(tmp_path / "report.html").locator(".js-plotly-plot").count() == 5
