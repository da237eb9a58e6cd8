"""A second ensemble's opinion of a plan (the paper's section 5), and what held-out rows say of it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.evaluation.estimates import guardrail_outlooks, improvement
from trimtab.tune.evaluation.off_policy import FEWEST_SAMPLES, HeldOutRows, ValueEstimate, effective_samples, estimates
from trimtab.tune.evaluation.proposal import beyond_the_log
from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.ensemble import sample
from trimtab.tune.models.ensemble.encoded import EncodedUnits
from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.model import Ensemble
from trimtab.tune.models.ensemble.study import Study
from trimtab.tune.models.interface import ALL
from trimtab.tune.planning.gradient.policy import actions, log_bin_volume
from trimtab.tune.planning.gradient.policy_gradient import log_propensities, logging_policy
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.results import GuardrailOutlook, Interval

# No logged value of a continuous knob is exactly the plan's, so those within this share of its range stand for it.
NEAR = 0.05


@dataclass(frozen=True)
class SecondOpinion:
    gain: Interval  # over the current settings
    guardrails: list[GuardrailOutlook]
    error: float | None  # the ensemble's root mean square error on held-out rows
    estimates: dict[str, ValueEstimate]
    rows: int  # that the estimates rest on
    notes: list[str]


def plan_density(
    grid: KnobGrid, planned: Float[np.ndarray, "rows knobs"], logged: Float[np.ndarray, "rows knobs"]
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


def second_opinion(study: Study, data: Dataset, settings: Float[np.ndarray, "units knobs"]) -> SecondOpinion:
    grid, scales, rows, model = study.grid, study.scales, study.rows, Ensemble.of(study, data)
    problem = PlanProblem(model.respond(data, None), data)
    shifts = problem.response.shifts(settings, ALL)

    index = np.flatnonzero(study.held_out)
    apart, context = rows.take(index), study.examples.context(index)
    planned = np.where(np.isnan(settings[apart.unit]), apart.settings, settings[apart.unit])
    scaled = EncodedUnits.at_rows(model.members, context).predict(grid.encode(np.stack([apart.settings, planned])))
    under_logged, under_plan = scales.reward(scaled[..., 0])
    if scales.logarithm and len(index):
        # The exponential of a mean logarithm is below the mean. Duan's smearing factor makes up for that.
        smear = np.mean(apart.reward / under_logged.mean(axis=1))
        under_logged, under_plan = smear * under_logged, smear * under_plan
    predicted = under_logged.mean(axis=1)

    action = actions(grid, apart.settings)
    propensity = log_propensities(logging_policy(study), context.flat(), action, grid, apart.propensity)
    ratio = plan_density(grid, planned, apart.settings) * np.exp(
        np.minimum(log_bin_volume(grid) - propensity, 80), dtype=float
    )
    # A plan starts from each unit's last setting, so a match with the last run is no chance event.
    run = sample.runs(rows)
    fair = run[index] != run[np.searchsorted(rows.unit, apart.unit, side="right") - 1]
    block = sample.blocks(rows)[index]
    if effective_samples(block[fair], apart.weight[fair]) < FEWEST_SAMPLES:
        fair, ratio = np.ones_like(fair), 0 * ratio  # the direct estimate needs no match
    columns = block, apart.weight, apart.reward, ratio, predicted, under_plan
    return SecondOpinion(
        improvement(problem, REWARD, shifts),
        guardrail_outlooks(problem, shifts),
        float(np.sqrt(np.mean((predicted - apart.reward) ** 2))) if len(index) else None,
        estimates(HeldOutRows(*(column[fair] for column in columns))),
        int(fair.sum()),
        beyond_the_log(problem, settings, model.histograms),
    )
