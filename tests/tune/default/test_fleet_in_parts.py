"""A large fleet is searched in parts, which must make no difference to its plan."""

import pickle
from concurrent.futures import Executor, Future

import numpy as np
import polars as pl
import pytest

from tests.tune.default.test_plans import fleet, spec
from trimtab import tune
from trimtab.sim import cells
from trimtab.tune.planning import problem


class Sending(Executor):
    """Runs a copy of each task, as a worker would, and notes its name and size."""

    def __init__(self):
        self.sizes = {}

    def submit(self, task, /):
        sent, future = pickle.dumps(task), Future()
        self.sizes[getattr(task.args[2], "func", type(None)).__name__] = len(sent)
        future.set_result(pickle.loads(sent)())
        return future


@pytest.mark.slow
def test_parts_on_workers_give_the_whole_fleets_curves_and_nearly_its_plan(tmp_path, monkeypatch):
    log, its_spec = cells.simulate(150, seed=100).write(tmp_path, parquet=True)
    model = tune.fit(log, its_spec)
    assert model.pipeline.model.network.sender is not None
    whole = model.recommend(log).proposal
    monkeypatch.setattr(problem, "_UNITS_IN_A_PART", 75)
    parted = model.recommend(log, executor=(workers := Sending())).proposal
    # Rounding can tip a near tie, and the multipliers pass that on.
    assert (parted.settings == whole.settings).mean() > 0.9
    assert parted.total == pytest.approx(whole.total, abs=0.01) and whole.total.value > 0.1
    for one, other in zip(parted.curves, whole.curves, strict=True):
        np.testing.assert_allclose([one.low, one.high], [other.low, other.high], atol=1e-4)
    assert workers.sizes["sweep"] < 0.6 * workers.sizes["expand"]  # a sweep carries no draws


@pytest.mark.parametrize("a", [{}, {"shared_by": "site"}])
def test_shared_knobs_constraints_and_guards_bind_the_parts_as_the_whole(a, monkeypatch):
    def truth(rows):
        return {
            "reward": np.exp(0.03 * rows["a"] * np.sign(rows["size"]) + 0.02 * rows["b"]),
            "cost": 1 + 0.01 * rows["b"],
        }

    log = fleet(truth).with_columns(site=(pl.col("number") % 20).cast(pl.String))
    limits = {"constraints": ["a + b <= 14"], "guardrails": {"cost": {"goal": "min", "limit": 1.07}}}
    model, whole = tune.run(log, spec(static=["size"], a=a, **limits))
    monkeypatch.setattr(problem, "_UNITS_IN_A_PART", 17)
    parted = model.recommend(log, executor=(workers := Sending()))
    assert "sweep" in workers.sizes and whole.summary["changed"] > 15
    np.testing.assert_array_equal(parted.proposal.settings, whole.proposal.settings)
    np.testing.assert_allclose(parted.proposal.by_knob, whole.proposal.by_knob, atol=1e-5)
