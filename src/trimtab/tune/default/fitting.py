"""Learn what the knobs do to one measure: plain curves first, then as much more as the log supports."""

from dataclasses import dataclass, replace

import numpy as np

from trimtab.tune.default import evidence
from trimtab.tune.default.context import CONSTANT, FEW_UNITS, Context
from trimtab.tune.default.effect import DRAWS, Effect, feature_values
from trimtab.tune.default.measure import Measure
from trimtab.tune.default.network import Network, fit_network
from trimtab.tune.default.noise import Whitener, first_guess
from trimtab.tune.default.panel import Batch, Panel
from trimtab.tune.default.regression import Regression
from trimtab.tune.default.rows import WhiteRows
from trimtab.tune.default.signs import chances
from trimtab.tune.default.terms import CURVE, LEARNED, SPILL, dictionary

_FOLDS = 5
_SHOWN = 3000
_WORTH_A_LOOK = 0.2  # the p-value under which more than plain curves are tried


@dataclass(frozen=True)
class Recipe:
    families: frozenset[int]
    most_features: int
    rounds: int = 3
    own_response: bool = True
    network: bool = False


Moments = tuple[np.ndarray, np.ndarray]


def _total(parts: list[Moments]) -> Moments:
    return np.sum([gram for gram, _ in parts], axis=0), np.sum([moment for _, moment in parts], axis=0)


def _plain_curves(panel: Panel, batch: Batch, context: Context, measure: Measure, recipe: Recipe) -> Regression:
    scores = measure.scores[batch.spell, None]
    spread = max(float((scores if panel.across else batch.within(scores)).var()), 1e-12)
    families, knobs = set(recipe.families) & {CURVE, SPILL}, len(panel.layout.bases)
    words = dictionary(panel.layout, context, families, np.ones(knobs), most_pairs=0, constant=True)
    model = Regression(panel, batch, measure, words, first_guess(panel, spread), spread)
    model.whiten(None)
    model.solve(np.arange(len(words.term)), steps=2)
    model.renew_noise(recipe.own_response)
    model.solve(model.active, steps=1)
    return model


def _with_network(plain: Regression, context: Context, seed: int) -> tuple[Network, Panel]:
    """The regression weighs the network by its predictions for rows that it never saw."""
    panel, drift = plain.panel, plain.rows.drift(plain.weights)
    network, predicted = fit_network(
        panel, plain.batch, context.facts, plain.rows.plain_target - drift + drift.mean(), seed
    )
    columns = panel.columns.copy()
    columns[:, -1] = network(columns[:, panel.layout.lines], panel.context[panel.spells.unit]).mean(axis=-1)
    columns[plain.batch.spell, -1] = predicted
    return network, replace(panel, columns=columns)


def _grown(plain: Regression, panel: Panel, context: Context, recipe: Recipe) -> Regression:
    layout, families = panel.layout, set(recipe.families) | ({LEARNED} if recipe.network else set())
    sizes = plain.weights[len(plain.rows.kind) :] ** 2
    strength = np.bincount(layout.knob[plain.features()[:, 0]], sizes, len(layout.bases)) + 1e-6 * plain.spread
    words = dictionary(layout, context, families, strength, most_pairs=recipe.most_features // 2)
    model = Regression(panel, plain.batch, plain.measure, words, plain.noise, plain.spread)
    model.nuisance = plain.nuisance
    model.whiten(plain.residual())
    main = (context.kind[words.context] == CONSTANT) & np.isin(words.family[words.term], [CURVE, SPILL, LEARNED])
    model.solve(np.flatnonzero(main), steps=1)
    for number in range(1, recipe.rounds + 1):
        model.solve(model.best(recipe.most_features * number // recipe.rounds), steps=2)
        if number < recipe.rounds:
            model.renew_noise(recipe.own_response)
    return model


def _held_out(model: Regression, folds: list[Moments], fold: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Contrasts within blocks, predicted with coefficients fitted on the other blocks."""
    panel, batch, rows = model.panel, model.batch, model.rows
    gram, moment = _total(folds)
    shown = np.flatnonzero(rng.random(batch.blocks)[batch.block] < _SHOWN / len(fold))
    values = feature_values(panel.columns[batch.spell[shown]], panel.context[batch.unit[shown]], model.features())
    points = np.zeros((len(fold), 2))
    for number, (its_gram, its_moment) in enumerate(folds):
        weights = evidence.posterior(gram - its_gram, moment - its_moment, model.prior()).mean
        mine = fold[shown] == number
        points[shown[mine], 0] = values[mine] @ weights[len(rows.kind) :]
        points[shown[mine], 1] = (rows.plain_target - rows.drift(weights))[shown[mine]]
    return (points - points[shown].mean(axis=0) if panel.across else batch.within(points))[shown]


def fit_effect(panel: Panel, context: Context, measure: Measure, recipe: Recipe, shows: bool, seed: int) -> Effect:
    """The model's form is chosen on the first batch, and its coefficients on all. `shows` asks for held-out points."""
    rng = np.random.default_rng(seed)
    batch, *rest = panel.batches(~np.isnan(measure.scores), seed)
    model, network = _plain_curves(panel, batch, context, measure, recipe), None
    chance, by_knob = chances(model, seed)
    lines = model.said.precision[np.isin(model.words.terms[model.words.term, 0], panel.layout.lines)]
    resolution = float(max(np.median(lines) * (1 + len(rest)), 1 / model.spread) ** -0.5)
    if chance < _WORTH_A_LOOK:
        if recipe.network:
            network, panel = _with_network(model, context, seed)
        model = _grown(model, panel, context, recipe)
        model.active = model.best(recipe.most_features)

    fold = rng.permutation(batch.blocks)[batch.block] % (_FOLDS if shows else 1)
    folds = [model.rows.moments(model.active, np.flatnonzero(fold == number)) for number in np.unique(fold)]
    held_out = _held_out(model, folds, fold, rng) if shows else np.empty((0, 2))
    gram, moment = _total(folds)
    used, term = np.unique(model.words.term[model.active], return_inverse=True)
    chosen = replace(model.words, terms=model.words.terms[used], term=term, context=model.words.context[model.active])
    for other in rest:
        rows = WhiteRows(panel, other, measure, chosen)
        rows.whiten(Whitener(model.noise, panel, other, measure.amount))
        more = rows.moments(np.arange(len(term)))
        gram, moment = gram + more[0], moment + more[1]
    fitted = evidence.posterior(gram, moment, model.prior())
    shocks = rng.standard_normal((len(fitted.mean), DRAWS))
    shocks = np.column_stack([np.zeros(len(shocks)), shocks - shocks.mean(axis=1, keepdims=True)])
    return Effect(
        scale=measure.scale,
        features=model.features(),
        weights=(fitted.mean[:, None] + fitted.root.T @ shocks)[len(model.rows.kind) :].astype(np.float32),
        noise=model.noise,
        nuisance=model.nuisance,
        network=network,
        pooled=len(panel.context) <= FEW_UNITS or not recipe.own_response,
        chance=chance,
        chance_by_knob=by_knob,
        resolution=resolution,
        held_out=held_out,
    )
