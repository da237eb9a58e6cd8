"""A second ensemble's opinion of a plan (the paper's section 5), and what held-out rows say of it."""

from dataclasses import dataclass, replace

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
from trimtab.tune.models.panel.unit_days import group_mean
from trimtab.tune.planning.gradient.policy import actions, log_bin_volume
from trimtab.tune.planning.gradient.policy_gradient import log_propensities, logging_policy
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.results import GuardrailOutlook, Interval

# No logged value of a continuous knob is exactly the plan's, so those within this share of its range stand for it.
NEAR = 0.05
WITHIN_STEPS = 700  # a network that is told each unit's level has learned the rest by then


@dataclass(frozen=True)
class SecondOpinion:
    gain: Interval  # over the current settings
    guardrails: list[GuardrailOutlook]
    error: float | None  # the ensemble's root mean square error on held-out rows
    estimates: dict[str, ValueEstimate]
    rows: int  # that the estimates rest on
    notes: list[str]


def within_units(study: Study) -> Study:
    """A study that learns from how a unit's runs differ: its mean settings and outcomes are facts (Mundlak's device).

    It reads no counters, which carry the running setting's effect and so take the credit from the knobs, and needs no
    twins. A unit with one run gets no means, since they would give its outcome away.
    """
    logged, log, spec = study.logged, study.log, study.spec
    unit, count = study.rows.unit[logged.rows], len(log.units)
    changed = np.bincount(unit[np.unique(sample.runs(study.rows)[logged.rows], return_index=True)[1]], None, count) > 1
    columns = group_mean(np.hstack([logged.positions[:, 0], logged.outcomes[:, 0]]), unit, count)
    # No column of a user's begins with a space.
    means = {f" mean {at}": np.where(changed, column, np.nan) for at, column in enumerate(columns.T)}
    steps = min(spec.method.train_steps, WITHIN_STEPS)
    method = spec.method.model_copy(update={"augment": False, "history": 0, "train_steps": steps})
    spec = spec.model_copy(update={"static": [*spec.static, *means], "method": method})
    return replace(study, log=replace(log, facts=log.facts.with_columns(**means)), spec=spec)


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


def _ratios(study: Study, index: np.ndarray, planned: Float[np.ndarray, "rows knobs"]) -> Float[np.ndarray, " rows"]:
    """π/π₀ of these rows. π₀ is learned only if a row that ran the plan's setting has no propensity of its own."""
    grid, settings, given = study.grid, study.rows.settings[index], study.rows.propensity[index]
    density = plan_density(grid, planned, settings)
    if (given > 0)[density > 0].all():
        return density / np.where(given > 0, given, 1)
    context = study.examples.context(index).flat()
    propensity = log_propensities(logging_policy(study), context, actions(grid, settings), grid, given)
    return density * np.exp(np.minimum(log_bin_volume(grid) - propensity, 80), dtype=float)


def second_opinion(
    model: Ensemble, study: Study, data: Dataset, settings: Float[np.ndarray, "units knobs"]
) -> SecondOpinion:
    """Of the `model` that learned from `study`."""
    grid, scales, rows = study.grid, study.scales, study.rows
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

    ratio = _ratios(study, index, planned)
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
