"""A second ensemble's opinion of a plan (the paper's section 5), and what held-out rows say of it."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.paper import sample
from trimtab.tune.paper.account import Account
from trimtab.tune.paper.contexts import moments, outlook
from trimtab.tune.paper.estimators import FEWEST_SAMPLES, Estimate, Evidence, effective_samples, estimates
from trimtab.tune.paper.grid import Grid
from trimtab.tune.paper.policy import actions, log_bin_volume
from trimtab.tune.paper.policy_gradient import log_propensities
from trimtab.tune.paper.study import Study
from trimtab.tune.paper.surface import Surface
from trimtab.tune.planning.results import GuardrailOutlook, Interval

# No logged value of a continuous knob is exactly the plan's, so those within this share of its range stand for it.
NEAR = 0.05


@dataclass(frozen=True)
class Judgement:
    gain: Interval  # over the current settings
    guardrails: list[GuardrailOutlook]
    error: float | None  # the ensemble's root mean square error on held-out rows
    estimates: dict[str, Estimate]
    rows: int  # that the estimates rest on


def plan_density(
    grid: Grid, planned: Float[np.ndarray, "rows knobs"], logged: Float[np.ndarray, "rows knobs"]
) -> Float[np.ndarray, " rows"]:
    """π(logged) for a plan that blurs its continuous knobs evenly, as a density in their own units."""
    density = np.ones(len(logged))
    for knob, marks in enumerate(grid.marks):
        if grid.continuous[knob] and grid.profiles is None:
            centre, reach = planned[:, knob].clip(*marks), NEAR * np.ptp(marks)
            low, high = (centre - reach).clip(*marks), (centre + reach).clip(*marks)
            density *= np.where((low <= logged[:, knob]) & (logged[:, knob] <= high), 1 / (high - low), 0)
        else:
            density *= planned[:, knob] == logged[:, knob]
    return density


def judge(study: Study, settings: Float[np.ndarray, "units knobs"], executor: Executor | None) -> Judgement:
    log, grid, scales, rows = study.log, study.grid, study.scales, study.rows
    ensemble = study.ensemble(executor)
    times = moments(log, sample.usual_hold(rows, log.period), study.spec.method.moments)
    ahead = outlook(log, scales, study.examples.window, times)
    account = Account(Surface.of(ensemble, ahead.context, ahead.weight), grid, scales, ahead, log.current)

    index = np.flatnonzero(study.held_out)
    apart, context = rows.take(index), study.examples.context(index)
    planned = np.where(np.isnan(settings[apart.unit]), apart.settings, settings[apart.unit])
    scaled = Surface.at_rows(ensemble, context).predict(grid.encode(np.stack([apart.settings, planned])))
    under_logged, under_plan = scales.reward(scaled[..., 0])
    if scales.logarithm and len(index):
        # The exponential of a mean logarithm is below the mean. Duan's smearing factor makes up for that.
        smear = np.mean(apart.reward / under_logged.mean(axis=1))
        under_logged, under_plan = smear * under_logged, smear * under_plan
    predicted = under_logged.mean(axis=1)

    action = actions(grid, apart.settings)
    propensity = log_propensities(study.logging_policy(), context.flat(), action, grid, apart.propensity)
    ratio = plan_density(grid, planned, apart.settings) * np.exp(
        np.minimum(log_bin_volume(grid) - propensity, 80), dtype=float
    )
    # A plan starts from each unit's last setting, so a match with the last spell is no chance event.
    spell = sample.spells(rows)
    fair = spell[index] != spell[np.searchsorted(rows.unit, apart.unit, side="right") - 1]
    block = sample.blocks(rows)[index]
    if effective_samples(block[fair], apart.weight[fair]) < FEWEST_SAMPLES:
        fair, ratio = np.ones_like(fair), 0 * ratio  # the direct estimate needs no match
    columns = block, apart.weight, apart.reward, ratio, predicted, under_plan
    return Judgement(
        account.total(settings),
        account.guardrails(settings, study.spec),
        float(np.sqrt(np.mean((predicted - apart.reward) ** 2))) if len(index) else None,
        estimates(Evidence(*(column[fair] for column in columns))),
        int(fair.sum()),
    )
