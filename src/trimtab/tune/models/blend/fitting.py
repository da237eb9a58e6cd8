"""Fit the blend: a pilot of each measure, the network where it pays, and the mixed models that stack it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trimtab.parallel import side_by_side
from trimtab.tune.models.additive.covariance import Whitener
from trimtab.tune.models.additive.dictionary import CLASH, CURVE, HOURLY, PAIR, SPILL, STACKED
from trimtab.tune.models.additive.effect import Effect
from trimtab.tune.models.additive.fitting import Complexity, MeasureFit, Pilot
from trimtab.tune.models.additive.sign_flip import responds
from trimtab.tune.models.blend.calibration import Calibration, HeldOutFold
from trimtab.tune.models.blend.contrasts import FOLDS, Contrasts
from trimtab.tune.models.blend.inference import on_days
from trimtab.tune.models.blend.mediation import direct_measure, fit_elasticity
from trimtab.tune.models.blend.network import GatedNetwork
from trimtab.tune.models.dataset import REWARD, SERVED, Dataset
from trimtab.tune.models.panel.balance import is_balanced
from trimtab.tune.models.panel.basis import knob_bases
from trimtab.tune.models.panel.columns import RHYTHM, ColumnLayout
from trimtab.tune.models.panel.context import MANY_UNITS, fit_context
from trimtab.tune.models.panel.counter_roles import ruled_knobs, with_counter_roles
from trimtab.tune.models.panel.graph import Graph
from trimtab.tune.models.panel.outcome import LinkFunction, ScoredMeasure, fit_link
from trimtab.tune.models.panel.panel import Panel, PanelRecipe, counter_scores
from trimtab.tune.models.panel.unit_days import DAY, group_mean, unit_days
from trimtab.tune.spec.schema import Spec

_MOST_FEATURES = 900  # of the reward's model, whose cost grows with their square. Other measures get half
_LEAST_CHANGES = 4
_LEAST_DAYS = 8  # on which a guardrail was measured
_DAYS_FOR_NETWORK = 200
_ENOUGH_HELD_OUT = 5000  # unit-days, which fix a calibration's slopes to a few percent
_MOST_AT_ONCE = 3  # measures, for memory's sake


@dataclass(frozen=True)
class Preparation:
    """All of a fit but the mixed models themselves, which cross-fitting repeats."""

    recipe: PanelRecipe
    varied: Int[np.ndarray, " varied"]
    usual_hold: float
    fits: dict[int, MeasureFit]  # by measure, and then for the reward's two harmonics
    pilots: dict[int, Pilot]
    network: GatedNetwork | None
    fold: Int[np.ndarray, " days"]
    notes: list[str]
    elasticity: float = 0.0


def _recipe(data: Dataset) -> tuple[PanelRecipe, int]:
    """And the number of changes in the log."""
    log, spec, days, without = data.log, data.spec, data.derive(unit_days), data.spec.method.without
    changes, bases = int(days.starts_run().sum()) - len(np.unique(days.unit)), knob_bases(days.settings, spec.space)
    # A line and a parabola for each knob need that many changes.
    too_few = changes < 2 * sum(len(basis.order) > 0 for basis in bases) + _LEAST_CHANGES
    cross_sectional = (too_few and len(log.units) > MANY_UNITS) or "contrasts" in without
    alone = "neighbours" in without or cross_sectional
    layout = ColumnLayout(bases, None if alone else Graph.fit(log, spec.static))
    static, measured = [] if "context" in without else spec.static, not cross_sectional and "context" not in without
    context = fit_context(log, days, bases, static, measured)
    return PanelRecipe(layout, context, cross_sectional, np.empty(0, int), np.empty(0, int)), changes


def _fits(data: Dataset, recipe: PanelRecipe, panel: Panel) -> dict[int, MeasureFit]:
    spec, days, units = data.spec, panel.days, len(data.log.units)
    kinds = {CURVE, SPILL, CLASH} | (set() if "pairs" in spec.method.without else {PAIR})
    if np.median(days.length) < DAY / 3 and panel.is_hourly:
        kinds.add(HOURLY)
    whole = Complexity(frozenset(kinds), _MOST_FEATURES, 3, "own_response" not in spec.method.without)
    lesser, fits = replace(whole, most_features=_MOST_FEATURES // 2, rounds=2), {}
    for index, values in enumerate(days.value.T):
        if index == REWARD or ((index != SERVED or spec.reward.weight) and (~np.isnan(values)).sum() >= _LEAST_DAYS):
            measure = ScoredMeasure.of(days, index, units, fit_link(values, days.unit))
            its_panel = panel if index == REWARD else replace(panel, controls=np.empty(0, int))
            fits[index] = MeasureFit(its_panel, recipe.context, measure, lesser if index else whole, data.seed + index)
    if fits[REWARD].measure.link.logarithmic and np.isfinite(days.harmonics).mean() > 0.5 and not panel.cross_sectional:
        brief = Complexity(frozenset({CURVE}), _MOST_FEATURES // 6, rounds=1, own_response=False)
        for index, values in enumerate(days.harmonics.T, days.value.shape[1]):
            measure = ScoredMeasure.of(days, REWARD, units, LinkFunction(False, 0.0), values)
            fits[index] = MeasureFit(panel, recipe.context, measure, brief, data.seed + index)
    return fits


def _split_reward(fits: dict[int, MeasureFit], pilots: dict[int, Pilot], spec: Spec) -> float:
    """The elasticity. The reward's fit and pilot become those of its direct effect, but keep their p-values."""
    fit, whole = fits[REWARD], pilots[REWARD]
    if "mediation" in spec.method.without or not responds(pilots[SERVED].p_value, spec.method):
        return 0.0
    if elasticity := fit_elasticity(fit, whole, pilots[SERVED], spec.reward.sign):
        fits[REWARD] = replace(fit, measure=direct_measure(fit.measure, fits[SERVED].measure, elasticity))
        pilots[REWARD] = replace(fits[REWARD].pilot(), p_value=whole.p_value, knob_p_values=whole.knob_p_values)
    return elasticity


def _contrasts(fits: dict[int, MeasureFit], pilots: dict[int, Pilot], fold: np.ndarray) -> Contrasts:
    reward, pilot = fits[REWARD], pilots[REWARD]
    panel, context, batch = reward.panel, reward.context, reward.batches()[0]
    covariance = replace(pilot.covariance, slopes=0 * pilot.covariance.slopes)
    whitener = Whitener(covariance, panel, batch, reward.measure.amount)
    whitener.downweight(pilot.residual[batch.day])
    measures = [m for m in range(panel.days.value.shape[1]) if m in pilots and pilots[m].promising]
    counters = counter_scores(
        panel.days, np.setdiff1d(np.arange(panel.days.counters.shape[1]), np.r_[panel.controls, panel.causes])
    )
    counters -= group_mean(counters, panel.period, panel.period.max() + 1)[panel.period]
    targets = np.column_stack([*(pilots[m].adjusted for m in measures), counters])
    facts = np.r_[: context.facts, len(context.kind) : panel.context.shape[1]]
    return Contrasts.of(panel, facts, batch, whitener.factors, fold, measures, targets, pilot.residual)


def _out_of_fold(network: GatedNetwork, panel: Panel, fold: np.ndarray) -> Float[np.ndarray, "days measures"]:
    predicted = on_days(network, panel)
    unseen = fold[:, None] == np.arange(predicted.shape[1]) % FOLDS
    return np.einsum("dkm,dk->dm", predicted, unseen / unseen.sum(axis=1, keepdims=True))


def _notes(spec: Spec, panel: Panel, varied: np.ndarray, ruled: dict[int, int]) -> list[str]:
    knobs, notes = spec.space.names, []
    if still := [name for knob, name in enumerate(knobs) if knob not in varied]:
        notes.append(
            "These knobs never varied within a unit, so the log cannot show what they do: "
            f"{', '.join(still)}. `trimtab tune explore` varies them safely."
        )
    if found := [
        name for at, name in enumerate(spec.counters) if at in panel.causes and name not in spec.counter_roles
    ]:
        notes.append(
            f"The settings seem to follow {', '.join(found)}, so the fit adjusts for that. If it is the knobs that "
            "move it, say so in [counter_roles]."
        )
    return notes + [
        f"{knobs[knob]} is set by {spec.counters[cause]}, so the log cannot show what another value would do at the "
        "same level of that. It keeps its values."
        for knob, cause in ruled.items()
    ]


def prepare(data: Dataset) -> Preparation:
    (recipe, changes), days, method = _recipe(data), data.derive(unit_days), data.spec.method
    starts = days.starts_run()
    hold = float(np.median(np.bincount(np.cumsum(starts) - 1, days.length)))
    steps = np.diff(days.settings, axis=0) != 0
    varied = np.flatnonzero((steps if recipe.cross_sectional else steps[np.diff(days.unit) == 0]).any(axis=0))
    nothing = Preparation(recipe, varied, hold, {}, {}, None, np.zeros(len(days), int), [])
    if not len(varied) or not (recipe.cross_sectional or changes >= _LEAST_CHANGES):
        return nothing
    panel = recipe.lay_out(data)
    if (
        recipe.cross_sectional
        and "contrasts" not in method.without
        and not is_balanced(panel, data.spec.space.profiles is None)
    ):
        return nothing
    panel = with_counter_roles(panel, data.spec)
    ruled = ruled_knobs(panel)
    recipe, fits = replace(recipe, controls=panel.controls, causes=panel.causes), _fits(data, recipe, panel)
    pilots = dict(
        zip(fits, side_by_side(MeasureFit.pilot, list(fits.values()), data.executor, _MOST_AT_ONCE), strict=True)
    )
    elasticity = _split_reward(fits, pilots, data.spec) if panel.links and SERVED in fits else 0.0
    fold, network = (np.random.default_rng(data.seed).permutation(panel.block.max() + 1) % FOLDS)[panel.block], None
    wanted = "network" in method.families and "network" not in method.without and not recipe.cross_sectional
    if wanted and pilots[REWARD].promising and len(days) >= _DAYS_FOR_NETWORK:
        from trimtab.tune.models.blend.network_training import train_network  # JAX is slow to import

        network = train_network(_contrasts(fits, pilots, fold), data.seed, data.executor)
    if network:
        for measure, values in zip(network.measures, _out_of_fold(network, panel, fold).T, strict=True):
            fit = fits[measure]
            complexity = replace(fit.complexity, term_kinds=fit.complexity.term_kinds | {STACKED})
            fits[measure] = replace(fit, panel=fit.panel.with_stacked(values), complexity=complexity)
    notes = _notes(data.spec, panel, varied, ruled)
    return Preparation(
        recipe, np.setdiff1d(varied, list(ruled)).astype(int), hold, fits, pilots, network, fold, notes, elasticity
    )


def _fit_effect(task: tuple[MeasureFit, Pilot, np.ndarray | None]) -> Any:
    fit, pilot, held = task
    return fit.effect(pilot) if held is None else HeldOutFold.of(fit, pilot, held, fit.effect(pilot, ~held))


def _halves(prepared: Preparation) -> list[np.ndarray]:
    """The days to hold out in turn. One half of a large log is enough."""
    if not prepared.fits or not prepared.pilots[REWARD].promising or prepared.recipe.cross_sectional:
        return []
    half, known = prepared.fold % 2 == 1, ~np.isnan(prepared.fits[REWARD].measure.scores)
    fewest = min((half & known).sum(), (~half & known).sum())
    return [] if fewest < _LEAST_DAYS else [~half] if fewest > _ENOUGH_HELD_OUT else [half, ~half]


def fit_effects(data: Dataset, prepared: Preparation) -> tuple[list[Effect | None], Calibration]:
    """The effects are by measure, or there are none at all."""
    tasks: list[Any] = [(fit, prepared.pilots[index], None) for index, fit in prepared.fits.items()]
    tasks += [(*tasks[REWARD][:2], half) for half in _halves(prepared)]
    results = side_by_side(_fit_effect, tasks, data.executor, _MOST_AT_ONCE)
    effects = dict(zip(prepared.fits, results, strict=False))
    calibration = Calibration.fit(results[len(effects) :], prepared.recipe.layout.kinds, data.seed)
    measures = data.derive(unit_days).value.shape[1]
    if measures in effects:
        # What a setting does to the daily cosine and sine of the reward is how its effect differs by the hour.
        features, weights = [effects[REWARD].features], [effects[REWARD].weights]
        for index, column in enumerate(np.flatnonzero(prepared.recipe.layout.role == RHYTHM), measures):
            features.append(effects[index].features + np.array([0, column, 0]))
            weights.append(effects[index].weights)
        effects[REWARD] = replace(effects[REWARD], features=np.vstack(features), weights=np.vstack(weights))
    return [effects.get(index) for index in range(measures)] if effects else [], calibration
