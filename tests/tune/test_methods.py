"""The seams: any response model runs under any optimiser, and a new model needs only the interface."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.tune.paper import fleets
from trimtab import tune
from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
from trimtab.tune.evaluation.selection_bias import selection_bias
from trimtab.tune.methods import Pipeline
from trimtab.tune.models.dataset import FIRST_GUARDRAIL, REWARD, Dataset
from trimtab.tune.models.interface import MEAN, Baseline, HeldOut, Histogram, Response, even_normals
from trimtab.tune.planning.coordinate_ascent import CoordinateAscent
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.spec.schema import load_spec


@pytest.mark.parametrize(
    ("method", "swapped"), [("paper", {"optimiser": "coordinate"}), ("default", {"optimiser": "gradient"})]
)
def test_each_model_runs_under_the_other_methods_optimiser(method, swapped, tmp_path):
    log, keys = fleets.log(), swapped | {"families": ["additive"], "starts": 2, "train_steps": 500}
    model, plan = tune.run(log, fleets.spec(method=keys), method)
    table = fleets.with_facts(plan.table, log)
    assert np.mean(table["tilt"].to_numpy() == np.where(table["band"] == "low", 1, 3)) > 0.8
    assert plan.summary["gain"] == pytest.approx(fleets.true_gain(plan, log), abs=0.06) and plan.summary["gain"] > 0.3
    model.save(tmp_path / "model")
    assert tune.load(tmp_path / "model").recommend(log).table.equals(plan.table)


def test_the_additive_family_cannot_be_left_out():
    with pytest.raises(InputError, match="list 'additive' too"):
        load_spec(fleets.spec(method={"families": ["network"]}))


@dataclass
class Known(Response):
    """A model and its response in one: the reward rises with both knobs, and `a` raises the cost."""

    current: np.ndarray
    worth: np.ndarray
    error: float = 0.001

    def __post_init__(self):
        ones = np.ones(len(self.current))
        self.baselines = {measure: Baseline(ones, ones, False, ones) for measure in (REWARD, FIRST_GUARDRAIL)}
        self.movable, self.notes = np.ones(2, bool), []
        self.histograms = [Histogram(np.arange(5.0), np.full(5, 0.2))] * 2

    def shifts(self, settings, draws):
        steps = settings - self.current
        errors = self.error * steps[:, :1] * even_normals(40, "test")
        shifts = {
            REWARD: (steps * self.worth).sum(axis=1, keepdims=True) + errors,
            FIRST_GUARDRAIL: 0.01 * steps[:, :1] + 0 * errors,
        }
        return {measure: shift[:, MEAN] if draws == MEAN else shift for measure, shift in shifts.items()}

    def respond(self, data, hold_seconds):
        return self

    def held_out(self, data):
        return HeldOut("nothing", np.empty(0), np.empty(0))


def dataset(units, **keys):
    """Every unit has tried every value, and runs 0."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 5, (2, units, 30)) * (np.arange(30) < 29)
    index = {
        "unit": np.char.mod("%03d", np.arange(units).repeat(30)),
        "time": np.tile(np.datetime64("2026-01-01") + np.arange(30).astype("timedelta64[D]"), units),
    }
    log = pl.DataFrame(index | {"a": a.ravel(), "b": b.ravel(), "y": rng.random(a.size), "cost": rng.random(a.size)})
    knobs = {name: {"min": 0, "max": 4, "step": 1} for name in "ab"}
    spec = {"unit": "unit", "time": "time", "reward": {"column": "y"}, "knobs": knobs}
    spec = load_spec(spec | {"guardrails": {"cost": {"goal": "min", "tolerance": 1}}} | keys)
    return Dataset(gather(log, spec), spec, 0)


def propose(worth, **keys):
    data = dataset(len(worth), **keys)
    return Pipeline(("known", "coordinate"), Known(data.log.current, worth), CoordinateAscent.fit(data)).propose(
        data, None
    )


WORTH = np.column_stack([np.linspace(0.02, 0.1, 20), np.full(20, 0.05)])


def test_a_new_model_gets_a_plan_with_its_parts_and_curves():
    proposal = propose(WORTH)
    assert (proposal.settings == 4).all() and proposal.total.value == pytest.approx(4 * WORTH.sum(axis=1).mean())
    np.testing.assert_allclose(proposal.by_knob, 4 * WORTH, rtol=1e-3)
    np.testing.assert_allclose(proposal.curves[1].gain, 0.05 * np.arange(5), atol=1e-4)
    np.testing.assert_allclose(proposal.own_gain, 4 * WORTH.sum(axis=1), rtol=1e-3)


def test_max_knobs_keeps_each_units_best_knob():
    np.testing.assert_array_equal(propose(WORTH, max_knobs=1).settings, 4 * np.eye(2)[WORTH.argmax(axis=1)])


def test_a_constraint_between_knobs_holds_and_is_used_up():
    assert (propose(WORTH, constraints=["a + b <= 5"]).settings.sum(axis=1) == 5).all()


def test_a_tolerance_stops_the_knob_that_costs_and_leaves_the_other():
    proposal = propose(WORTH, guardrails={"cost": {"goal": "min", "tolerance": 0.025}})
    assert (proposal.settings == [2, 4]).all() and proposal.guardrails[0].resolved


def test_selection_bias_matches_the_closed_form():
    data = dataset(20)
    known = Known(data.log.current, np.tile([0.1, 0.05], (20, 1)), error=0.08)
    # A draw moves `a` unless its error is below -1.25 standard deviations, and `b` has no error.
    expected = [0.08 * stats.norm.pdf(1.25) / 0.1, 0]
    np.testing.assert_allclose(selection_bias(PlanProblem(known, data), known.histograms), expected, atol=0.01)


class Ridge(Known):
    """Either knob alone loses, and both together gain."""

    def shifts(self, settings, draws):
        a, b = (settings - self.current).T[..., None]
        reward = 0.03 * (a + b) - 0.035 * (a - b) ** 2 + 0 * even_normals(40, "test")[draws]
        return {REWARD: reward, FIRST_GUARDRAIL: 0 * reward}


@pytest.mark.parametrize(("without", "end"), [([], 4), (["rule"], 0)])
def test_the_rule_follows_a_ridge_that_one_knob_at_a_time_cannot(without, end):
    # So many values that the grid is not tried whole.
    data = dataset(20, knobs={name: {"min": 0, "max": 40, "step": 1} for name in "ab"}, method={"without": without})
    pipeline = Pipeline(("known", "coordinate"), Ridge(data.log.current, WORTH), CoordinateAscent.fit(data))
    assert (pipeline.propose(data, None).settings == end).all()


@pytest.mark.parametrize(("tolerance", "end"), [(0.025, 2), (0.05, 4)])
def test_a_guardrail_that_is_not_proved_to_move_is_held_to_its_expected_worsening(tolerance, end):
    data = dataset(20, guardrails={"cost": {"goal": "min", "tolerance": tolerance}})
    known = Known(data.log.current, WORTH)
    known.baselines[FIRST_GUARDRAIL] = replace(known.baselines[FIRST_GUARDRAIL], responds=False)
    proposal = Pipeline(("known", "coordinate"), known, CoordinateAscent.fit(data)).propose(data, None)
    assert (proposal.settings == [end, 4]).all()
