"""Fit the default method: choose what the log can support, and learn an effect for each measure."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from trimtab.parallel import side_by_side
from trimtab.tune.data.log import Log
from trimtab.tune.default.balance import is_balanced
from trimtab.tune.default.basis import knob_bases
from trimtab.tune.default.context import FEW_UNITS, Context, fit_context
from trimtab.tune.default.effect import Effect
from trimtab.tune.default.fitting import Recipe, fit_effect
from trimtab.tune.default.layout import RHYTHM, Layout, fit_layout
from trimtab.tune.default.learner import Learner
from trimtab.tune.default.measure import Measure, Scale, fit_scale
from trimtab.tune.default.panel import Panel, build_panel, with_steady_counters
from trimtab.tune.default.spells import DAY, REWARD, SERVED, Spells, reduce_log
from trimtab.tune.default.support import fit_support
from trimtab.tune.default.terms import CLASH, CURVE, HOURLY, PAIR, SPILL
from trimtab.tune.spec.schema import Spec

_MOST_FEATURES = 900
_LEAST_CHANGES = 4
_LEAST_SPELLS = 8
_FEW_KNOBS = 6
_MOST_AT_ONCE = 3

Task = tuple[Panel, Context, Measure, Recipe, bool, int]


def _fit_one(task: Task) -> Effect:
    return fit_effect(*task)


def _recipe(spec: Spec, spells: Spells) -> Recipe:
    without, families = spec.method.without, {CURVE, SPILL, CLASH}
    if "pairs" not in without:
        families.add(PAIR)
    if np.median(spells.length) < DAY / 3 and np.ptp(spells.time) > 2 * DAY and spells.rhythm.std(axis=0).max() > 0.1:
        families.add(HOURLY)
    # Among many free knobs a log is too thin for the network to add anything to the curves.
    network = len(spec.knobs) <= _FEW_KNOBS or spec.space.profiles is not None
    network &= "network" not in without and len(spells) >= 200
    return Recipe(frozenset(families), _MOST_FEATURES, own_response="own_response" not in without, network=network)


def _with_swings(reward: Effect, swings: list[Effect], layout: Layout) -> Effect:
    """What a setting does to the daily cosine and sine of the reward is how its effect differs by the hour."""
    features, weights = [reward.features], [reward.weights]
    for swing, column in zip(swings, np.flatnonzero(layout.role == RHYTHM), strict=True):
        features.append(swing.features + np.array([0, column, 0]))
        weights.append(swing.weights)
    return replace(reward, features=np.vstack(features), weights=np.vstack(weights))


def train(log: Log, spec: Spec, seed: int, executor: Executor | None) -> Learner:
    spells, units, without = reduce_log(log, executor), len(log.units), spec.method.without
    starts = spells.starts_run()
    changes = int(starts.sum()) - len(np.unique(spells.unit))
    bases = knob_bases(spells.settings, spec.space)
    varied = sum(len(basis.order) > 0 for basis in bases)
    across = (changes < 2 * varied + _LEAST_CHANGES and units > 3 * FEW_UNITS) or "contrasts" in without
    layout = Layout(bases, False, []) if "neighbours" in without or across else fit_layout(log, bases, spec.static)
    static = [] if "context" in without else spec.static
    context = fit_context(log, spells, bases, static, measured=not across and "context" not in without)
    support, usual_hold = (
        fit_support(bases, spells, units),
        np.median(np.bincount(np.cumsum(starts) - 1, spells.length)),
    )
    learner = Learner(layout, context, support, across, np.empty(0, int), [], float(usual_hold), seed)
    if not varied or not (across or changes >= _LEAST_CHANGES):
        return learner

    plain = build_panel(log, spells, layout, context, spec, across, learner.steady)
    if across and "contrasts" not in without and not is_balanced(plain, spec.space.profiles is None):
        return learner
    panel, recipe = plain if "steady_counters" in without else with_steady_counters(plain), _recipe(spec, spells)
    lesser = replace(recipe, network=False, rounds=2, most_features=_MOST_FEATURES // 2)
    tasks: dict[int, Task] = {}
    for index, (values, weight) in enumerate(zip(spells.value.T, spells.weight.T, strict=True)):
        if index == REWARD or ((index != SERVED or spec.reward.weight) and (~np.isnan(values)).sum() >= _LEAST_SPELLS):
            measure = Measure.of(values, weight, spells, units, fit_scale(values, spells.unit))
            tasks[index] = (
                (panel, context, measure, recipe, True, seed)
                if index == REWARD
                else (plain, context, measure, lesser, False, seed + index)
            )
    measures = spells.value.shape[1]
    if tasks[REWARD][2].scale.logarithmic and np.isfinite(spells.swing).mean() > 0.5 and not across:
        brief = Recipe(frozenset({CURVE}), _MOST_FEATURES // 6, rounds=1, own_response=False)
        for index, swing in enumerate(spells.swing.T, measures):
            measure = Measure.of(swing, spells.weight[:, REWARD], spells, units, Scale(False, 0.0))
            tasks[index] = (plain, context, measure, brief, False, seed + index)
    effects = dict(zip(tasks, side_by_side(_fit_one, list(tasks.values()), executor, _MOST_AT_ONCE), strict=True))
    if measures in effects:
        effects[REWARD] = _with_swings(effects[REWARD], [effects[measures], effects[measures + 1]], layout)
    return replace(learner, steady=panel.steady, effects=[effects.get(index) for index in range(measures)])
