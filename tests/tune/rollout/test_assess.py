import json

import numpy as np
import polars as pl
import pytest

from benchmarks.rollout.assess import BEFORE, SPEC, as_log, simulate, trimtab
from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import cells

DAY = pl.col("time").rank("dense") - 1


@pytest.mark.parametrize("world", ["worst", "trend"])
def test_picked_units_are_not_credited_with_what_they_would_have_done_anyway(world):
    none, real = (np.array([trimtab(*simulate(world, each, seed)) for seed in range(20)]) for each in (0, 0.08))
    assert (none[:, 1] > 0).sum() <= 2 and (real[:, 1] > 0).sum() >= 16
    assert ((real[:, 1] < 0.08) & (real[:, 2] > 0.08)).sum() >= 17


def test_a_change_over_several_days_among_other_work():
    rates, changed = simulate("random", 0, 0)
    log = as_log(rates, changed & False).with_columns(number=pl.col("cell").str.slice(1).cast(int))
    since, other = (pl.col("number") < 60) & (pl.col("number") % 3 + 19 <= DAY), (pl.col("number") > 235) & (DAY > 8)
    log = log.with_columns(pl.col("rate") * (1 - 0.2 * since), tilt=4 + (since | other))
    summary = tune.assess_change(log, SPEC).summary
    assert (summary["verdict"], summary["changed"], summary["start"][:10]) == ("hurt", 60, "2026-03-21")
    assert summary["gain_low"] < -0.2 < summary["gain_high"] and "4 other units changed too" in summary["notes"][0]
    assert tune.assess_change(log, SPEC | {"reward": {"column": "rate", "goal": "min"}}).verdict == "helped"
    assert tune.assess_change(log, SPEC, start="2026-03-11").summary["changed"] == 4


def test_a_fact_that_no_control_has_does_not_shift_the_level():
    log = as_log(*simulate("random", 0, 0))
    log = log.with_columns(band=((pl.col("tilt").max().over("cell") > 4) & (pl.col("cell") < "C100")).cast(str))
    assert abs(tune.assess_change(log, SPEC | {"static": ["band"]}).summary["gain"]) < 0.03


def test_a_change_that_is_no_knobs_needs_its_units_and_start():
    rates, changed = simulate("worst", 0.2, 0)
    log, units = as_log(rates, changed & False), as_log(rates, changed).filter(tilt=5)[["cell"]]
    with pytest.raises(InputError, match="no change of a knob"):
        tune.assess_change(log, SPEC)
    assert tune.assess_change(log, SPEC, units, "2026-03-23").verdict == "helped"


@pytest.mark.parametrize(
    ("everyone", "kept", "said"),
    [
        (True, DAY >= 0, "no usable control"),
        (False, DAY >= BEFORE - 1, "no usable control"),
        (False, (pl.col("tilt") == 4) | (pl.col("cell") > "C060") | (DAY < 24), "gone silent"),
        (False, (pl.col("tilt") == 4) | (pl.col("cell") > "C100"), "gone silent"),
    ],
)
def test_it_says_when_it_cannot_tell(everyone, kept, said, tmp_path):
    rates, changed = simulate("random", 0.2, 0)
    result = tune.assess_change(as_log(rates, changed | everyone).filter(kept), SPEC)
    result.write(tmp_path)
    assert result.verdict == "unclear" and said in str(result)


def test_the_changed_cells_their_neighbours_and_the_guardrails_are_apart(cli, tmp_path, browser):
    world = cells.simulate(150, 7, "fixed")
    louder = world.current.sample(12, seed=0).select("cell", pl.col("rs_power") + 4)
    [log], spec = world.run(louder, 7).write(tmp_path)
    assert cli("tune", "assess", log, "--spec", spec, "--out", tmp_path / "out").status == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    gains, changed = world.score(louder, range(168)).unit_gains, world.units.is_in(louder["cell"].implode()).to_numpy()
    assert summary["start"].startswith(f"{world.end:%Y-%m-%d}") and summary["changed"] == 12
    assert summary["gain_low"] < gains[changed].mean() < summary["gain_high"]
    assert summary["neighbours"]["gain_low"] < gains[~changed].mean() < summary["neighbours"]["gain_high"]
    assert summary["guardrails"]["drop_rate"]["change"] is not None
    assert "Their neighbours" in browser(tmp_path / "out/report.html").inner_text("body")
