"""A plan and a trial that release 0.1.0 wrote, for the fleet below, still roll out."""

from pathlib import Path

import polars as pl

from trimtab import tune
from trimtab.sim import synthetic

STORED = Path(__file__).parent / "stored"


def test_a_plan_and_a_running_trial_of_the_first_release():
    world = synthetic.simulate("lopsided", units=24, days=9, policy="random", knobs=2)
    assert round(tune.draw_trial(STORED / "plan").summary["promised_gain"], 3) == 0.111
    assert tune.export_changes(STORED / "trial").changes.equals(pl.read_csv(STORED / "changes.csv", infer_schema=False))
    later = world.run(pl.read_csv(STORED / "trial/trial.csv"), 7)
    assert tune.verify_trial(later.log, world.spec, STORED / "trial", world.end).verdict == "roll out"
