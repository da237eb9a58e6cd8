from dataclasses import replace

import numpy as np
import pytest

from tests.tune.paper import twins
from trimtab.tune.evaluation.off_policy import HeldOutRows, effective_samples, estimates
from trimtab.tune.evaluation.second_ensemble import plan_density

OFF_POLICY = ("ips", "self_normalised", "doubly_robust")


def evidence(blocks, seed=0):
    """The log ran the plan's setting in a quarter of its blocks, for a mean of 12 against 10. The model says 13."""
    rng, block = np.random.default_rng(seed), np.repeat(np.arange(blocks), 4)
    ran = (rng.random(blocks) < 0.25)[block]
    reward = 10 + 2 * ran + rng.normal(size=blocks)[block] + rng.normal(0, 0.3, len(block))
    return HeldOutRows(
        block, rng.uniform(1, 2, len(block)), reward, 4.0 * ran, 10 + 3.0 * ran, np.full((len(block), 5), 13)
    )


def test_estimates_match_the_plain_twin():
    rows = evidence(400)
    found = estimates(rows)
    for name, value in twins.estimates(
        rows.weight, rows.reward, rows.ratio, rows.predicted, rows.planned[:, 0]
    ).items():
        assert found[name].reward.value == pytest.approx(value)


def test_off_policy_intervals_hold_the_truth_although_the_model_is_wrong():
    runs = [estimates(evidence(400, seed)) for seed in range(300)]
    for name in OFF_POLICY:
        assert 0.91 <= np.mean([run[name].reward.low <= 12 <= run[name].reward.high for run in runs]) <= 0.985
    assert runs[0]["direct"].reward.low > 12


def test_a_blocks_rows_count_as_one_sample():
    assert effective_samples(np.repeat(np.arange(10), 24), np.ones(240)) == pytest.approx(10)
    assert effective_samples(np.arange(3), np.array([1.0, 1, 2])) == pytest.approx(16 / 6)


def test_an_estimate_on_too_few_samples_is_withheld_with_the_reason():
    found = estimates(evidence(60))
    assert found["direct"].reward is not None
    assert all(found[name].reward is None and "needs 30" in found[name].withheld for name in OFF_POLICY)
    assert all(estimate.reward is None for estimate in estimates(evidence(0)).values())


def test_propensities_that_do_not_fit_are_noticed():
    rows = evidence(400)
    assert "do not fit" in estimates(replace(rows, ratio=5 * rows.ratio))["ips"].withheld


@pytest.mark.parametrize("power", [10, 15.2])
def test_the_plans_density_integrates_to_one(study, power):
    planned = np.tile([1, power, 40, 0, 2.0], (10_000, 1))
    logged = planned.copy()
    logged[:, 1] = np.linspace(10, 20, 10_000)
    assert 10 * plan_density(study.grid, planned, logged).mean() == pytest.approx(1, abs=0.01)
    logged[:, 2] = 0
    assert not plan_density(study.grid, planned, logged).any()
