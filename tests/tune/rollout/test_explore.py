import json

import numpy as np
import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.results import Curve
from trimtab.tune.rollout.perturbations import draw_perturbations
from trimtab.tune.spec.schema import Spec, load_spec


def test_by_default_a_tenth_moves_by_small_steps_at_night(world, tmp_path):
    drawn = tune.draw_schedule(world.log, world.spec | {"timezone": "Europe/London"}, 30)
    table, knobs = drawn.table, list(world.spec["knobs"])
    assert (table.columns, table["unit"].n_unique(), len(table)) == (["time", "unit", *knobs, "propensity"], 6, 180)
    assert set(table["time"].dt.hour()) == {2} and table["time"].dt.dst_offset().n_unique() == 2
    both = table.join(world.current, on="unit")
    assert all(1 <= (both[knob] - both[f"{knob}_right"]).abs().max() <= 2 for knob in knobs)
    after = world.run(table.head(12), 2).run(pl.read_csv(drawn.write(tmp_path / "s.csv")[1]).drop("time"))
    assert after.current.equals(world.current)


def test_propensities_are_the_frequencies(world):
    spec = world.spec | {"knobs": {"knob_1": {"min": 0, "max": 20, "step": 1, "max_change": 1}}}
    table = tune.draw_schedule(world.log, spec, 300, share=1).table
    steps = table.with_columns(before=pl.col("knob_1").shift().over("unit")).drop_nulls()
    counted = steps.with_columns(seen=pl.len().over("unit", "before", "knob_1") / pl.len().over("unit", "before"))
    for chance, seen in counted.group_by(pl.col("propensity").round(6)).agg(pl.col("seen").mean()).rows():
        assert seen == pytest.approx(chance, abs=0.02)
    assert steps["propensity"].round(6).n_unique() == 2


def test_the_fit_gets_the_propensities_and_the_cost_is_measured(world, tmp_path):
    drawn = tune.draw_schedule(world.log, world.spec, 4, share=0.5, step=0.5, window="00:00")
    spec = load_spec(world.spec | {"schedule": drawn.write(tmp_path / "s.csv")[0]})
    (tmp_path / "s.csv").unlink()
    spec, later = Spec.from_meta(json.loads(json.dumps(spec.to_meta()))), world.run(drawn.table, 4)
    given = gather(later.log, spec).rows().propensity
    assert np.sort(given[~np.isnan(given)]) == pytest.approx(np.sort(np.repeat(drawn.table["propensity"], 24)))
    truth = np.mean([world.score(night.drop("time")).gain for night in drawn.table.partition_by("time")])
    [note] = tune.check_log(later.log, spec).notes
    low, high = (float(word.strip("%),")) / 100 for word in note.split("interval ")[1].split()[:3:2])
    assert low < truth < high < 0


def test_a_model_steers_to_where_it_is_least_sure(world):
    spec = load_spec(world.spec)
    log = gather(world.log, spec)
    curves = [
        Curve(levels, 0 * levels, 0 * levels - width, 0 * levels + width, np.ones(len(levels)))
        for levels, width in zip(spec.space.levels, [0.1, 0.01, 0.01, 0.01], strict=True)
    ]
    drawn = draw_perturbations(Allowed(spec, log), np.full(4, np.inf), 20, 1, 0.1, curves, np.random.default_rng(0))
    moved = (drawn.settings != log.current).mean(axis=(0, 1))
    assert moved[0] > 0.75 and moved[1:].max() < 0.45


def test_a_running_schedules_rollback_is_not_overwritten(world, tmp_path):
    drawn = tune.draw_schedule(world.log, world.spec, 2, share=1)
    rollback = drawn.write(tmp_path / "s.csv")[1]
    kept = rollback.read_text()
    drawn.write(tmp_path / "s.csv")
    with pytest.raises(InputError, match="would be lost"):
        tune.draw_schedule(world.run(drawn.table).log, world.spec, 2).write(tmp_path / "s.csv")
    assert rollback.read_text() == kept


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({"max_changes": 0}, {}, "No unit"),
        ({}, {"share": 10}, "share"),
        ({}, {"window": "late"}, "window"),
        ({}, {"start": "x"}, "start"),
    ],
)
def test_refusals(world, keys, options, said):
    with pytest.raises(InputError, match=said):
        tune.draw_schedule(world.log, world.spec | keys, 3, **options)
