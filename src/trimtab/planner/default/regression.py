"""Learn what the knobs do to one measure."""

import os
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from trimtab.planner.default import evidence, signs
from trimtab.planner.default.context import CONSTANT, FEW_UNITS, Context
from trimtab.planner.default.effect import DRAWS, Effect, Recipe, feature_values
from trimtab.planner.default.layout import NEAR, NETWORK, OWN
from trimtab.planner.default.measure import Measure, Scale
from trimtab.planner.default.network import Network, fit_network
from trimtab.planner.default.noise import Noise, Whitener, first_guess, fit_noise
from trimtab.planner.default.panel import FREE, Batch, Panel
from trimtab.planner.default.terms import CURVE, LEARNED, PAIR, SPILL, Dictionary, dictionary

_ROUNDS = int(os.environ.get("ROUNDS", 3))
_FOLDS = 5
_LEAST_BLOCKS = 20


class _Rows:
    """A batch after whitening. Context is constant in a block, so whitening the terms whitens every feature."""

    def __init__(self, panel: Panel, batch: Batch, measure: Measure, words: Dictionary, whiten: Whitener) -> None:
        self.words, self.batch, self.whiten = words, batch, whiten
        nuisance, self.kind = panel.nuisance(batch)
        columns = panel.columns[batch.spell]
        self.nuisance, self.target = whiten(nuisance), whiten(measure.scores[batch.spell, None])[:, 0]
        self.terms = whiten(columns.take(words.terms[:, 0], axis=1) * columns.take(words.terms[:, 1], axis=1))
        self.context = panel.context[batch.unit]

    def design(self, active: np.ndarray, rows: slice | np.ndarray = slice(None)) -> Float[np.ndarray, "rows columns"]:
        features = self.terms[rows].take(self.words.term[active], axis=1)
        features *= self.context[rows].take(self.words.context[active], axis=1)
        return np.hstack([self.nuisance[rows], features])

    def moments(self, active: np.ndarray, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        size = len(self.kind) + len(active)
        gram, moment = np.zeros((size, size)), np.zeros(size)
        rows = np.arange(len(self.target)) if rows is None else rows
        for chunk in np.array_split(rows, len(rows) // 4096 + 1):
            design = self.design(active, chunk)
            gram += design.T @ design
            moment += self.target[chunk].astype(np.float32) @ design
        return gram, moment

    def explained(self, active: np.ndarray, weights: np.ndarray, terms: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        by_context = np.zeros((self.context.shape[1], terms.shape[1]), np.float32)
        by_context[self.words.context[active], self.words.term[active]] = weights[len(self.kind) :]
        by_block = self.context[np.diff(self.batch.block, prepend=-1) != 0] @ by_context
        return np.einsum("ij,ij->i", terms, by_block[self.batch.block]) + nuisance @ weights[: len(self.kind)]

    def sites(self, residual: np.ndarray) -> evidence.Sites:
        """What the residual says of every feature, each as if it were added alone."""
        context = self.context[np.diff(self.batch.block, prepend=-1) != 0]
        at = (self.words.term, self.words.context)
        precision = self.batch.block_sum(self.terms**2).T @ context**2
        moment = self.batch.block_sum(self.terms * residual[:, None].astype(np.float32)).T @ context
        return evidence.Sites(precision[at].astype(float), moment[at].astype(float))


class _Regression:
    """Chooses features from a dictionary, and learns their prior and the noise, on one batch."""

    def __init__(self, panel: Panel, batch: Batch, measure: Measure, words: Dictionary, noise: Noise, spread: float) -> None:
        self.panel, self.batch, self.measure, self.words, self.noise, self.spread = panel, batch, measure, words, noise, spread
        self.shifts = np.zeros(words.traits.shape[1])
        self.nuisance = spread * np.array([100, 1, 0.003])
        self.active, self.weights = np.empty(0, int), np.empty(0)

    @property
    def variance(self) -> np.ndarray:
        return self.spread * np.exp(np.clip(self.words.guess + self.words.traits @ self.shifts, -40, 8))

    def prior(self) -> np.ndarray:
        return np.r_[self.nuisance[self.rows.kind], self.variance[self.active]]

    def whiten(self, residual: np.ndarray | None) -> None:
        whitener = Whitener(self.noise, self.panel, self.batch, self.measure.amount)
        if residual is not None and not os.environ.get("NOTEMPER"):
            whitener.temper(residual)
        self.rows = _Rows(self.panel, self.batch, self.measure, self.words, whitener)

    def solve(self, active: np.ndarray, steps: int) -> None:
        """Fit these features, and let the fit and the prior of the whole dictionary improve each other."""
        self.active, rows = active, self.rows
        gram, moment = rows.moments(active)
        for step in range(steps + 1):
            fitted = evidence.posterior(gram, moment, prior := self.prior())
            self.weights = fitted.mean
            inside = evidence.sites(fitted, prior)
            used = 1 - 1 / (1 + inside.precision * prior)
            self.used = used.sum()
            if step in (0, steps):
                self.said = rows.sites(self.white_residual())
            for whole, part in zip(self.said, inside, strict=True):
                whole[active] = part[len(rows.kind) :]
            if step < steps:
                shifts = evidence.learn_shifts(self.said, self.words.guess + np.log(self.spread), self.words.traits, self.shifts)
                self.shifts += 0.8 * (shifts - self.shifts)
                square, count = (np.bincount(rows.kind, part[: len(rows.kind)], 3) for part in (fitted.mean**2, used))
                self.nuisance[FREE + 1 :] = ((square + 0.5 * self.nuisance) / (count + 0.5))[FREE + 1 :]

    def best(self, most: int) -> np.ndarray:
        worth = self.said.worth(self.variance)
        order = np.argsort(-worth, kind="stable")[:most]
        return np.sort(order[worth[order] > 0.01])

    def white_residual(self) -> np.ndarray:
        return self.rows.target - self.rows.explained(self.active, self.weights, self.rows.terms, self.rows.nuisance)

    def residual(self) -> np.ndarray:
        columns, terms = self.panel.columns[self.batch.spell], self.words.terms
        values = columns.take(terms[:, 0], axis=1) * columns.take(terms[:, 1], axis=1)
        explained = self.rows.explained(self.active, self.weights, values, self.panel.nuisance(self.batch)[0])
        return self.measure.scores[self.batch.spell] - explained

    def renew_noise(self, factors: int, own_response: bool) -> np.ndarray:
        """Fit the noise to the residual, scaled up for what the features took out of it."""
        contrasts = len(self.batch.block) - (0 if self.panel.across else self.batch.block[-1] + 1)
        residual = self.residual() / np.sqrt(max(1 - self.used / max(contrasts, 1), 0.25))
        self.noise = fit_noise(self.panel, self.batch, self.measure.amount, residual, self.noise, 1e-4 * self.spread, factors)
        if not own_response:
            self.noise = replace(self.noise, slopes=0 * self.noise.slopes)
        self.whiten(residual)
        return residual

    def features(self) -> np.ndarray:
        return np.column_stack([self.words.terms[self.words.term[self.active]], self.words.context[self.active]])


def _chances(model: _Regression, context: Context, seed: int) -> tuple[float, np.ndarray]:
    """Test the knobs together, then each with the others' curves taken out."""
    rows, layout, panel, batch = model.rows, model.panel.layout, model.panel, model.batch
    nuisance = rows.nuisance.astype(float)
    if batch.block[-1] < _LEAST_BLOCKS:
        # So few blocks have too few sign patterns to show anything, and whitened rows are nearly independent.
        batch = replace(batch, block=np.arange(len(batch.block)))
    blocks = batch.block[-1] + 1
    solver = np.linalg.inv(nuisance.T @ nuisance + np.diag(1 / model.nuisance[rows.kind]))

    def cleaned(white: np.ndarray) -> np.ndarray:
        return (white - nuisance @ (solver @ (nuisance.T @ white))).astype(np.float32)

    tested = np.flatnonzero(((layout.role == OWN) & (layout.order < 3)) | ((layout.role == NEAR) & (layout.order == 0)))
    white = cleaned(rows.whiten(panel.columns[batch.spell][:, tested]))
    knob, own, line = layout.knob[tested], layout.role[tested] == OWN, layout.order[tested] == 0
    modifiers = rows.context[np.diff(batch.block, prepend=-1) != 0][:, 1 : panel.plain]

    def groups(scores: np.ndarray, mine: np.ndarray) -> list[np.ndarray]:
        varied = (scores[:, mine & line, None] * modifiers[:, None]).reshape(blocks, -1)
        return [scores[:, mine & line], scores[:, mine], varied]

    scores = batch.block_sum(white * cleaned(rows.target)[:, None])
    knobs = range(len(layout.bases))
    everything = [*groups(scores, own), *(group for index in knobs for group in groups(scores, own & (knob == index)))]
    residual, by_knob = model.white_residual(), np.ones(len(knobs))
    for index in knobs:
        mine = np.r_[np.zeros(len(rows.kind)), layout.knob[model.features()[:, 0]] == index]
        partial = residual + rows.explained(model.active, model.weights * mine, rows.terms, rows.nuisance)
        scores = batch.block_sum(white[:, knob == index] * cleaned(partial)[:, None])
        full = np.zeros((blocks, len(tested)), np.float32)
        full[:, knob == index] = scores
        by_knob[index] = signs.chance([*groups(full, own & (knob == index)), full[:, ~own & (knob == index)]], blocks, seed)
    return signs.chance(everything, blocks, seed), by_knob


def _held_out(model: _Regression, folds: list[tuple[np.ndarray, np.ndarray]], fold: np.ndarray, seed: int) -> np.ndarray:
    """Contrasts within blocks, predicted with coefficients fitted on the other blocks."""
    panel, batch, rows = model.panel, model.batch, model.rows
    gram, moment = (sum(parts) for parts in zip(*folds, strict=True))
    shown = np.flatnonzero(np.random.default_rng(seed).random(batch.block[-1] + 1)[batch.block] < 3000 / len(fold))
    values = feature_values(panel.columns[batch.spell[shown]], rows.context[shown], model.features())
    nuisance, points = panel.nuisance(batch)[0][shown], np.zeros((len(fold), 2))
    for number, (its_gram, its_moment) in enumerate(folds):
        weights = evidence.posterior(gram - its_gram, moment - its_moment, model.prior()).mean
        mine = fold[shown] == number
        points[shown[mine], 0] = values[mine] @ weights[len(rows.kind) :]
        points[shown[mine], 1] = model.measure.scores[batch.spell[shown[mine]]] - nuisance[mine] @ weights[: len(rows.kind)]
    return (points - points[shown].mean(axis=0) if panel.across else batch.within(points))[shown]


def fit_effect(panel: Panel, context: Context, measure: Measure, recipe: Recipe, seed: int) -> Effect:
    layout = panel.layout
    batch, *rest = panel.batches(~np.isnan(measure.scores), seed)
    scores = measure.scores[batch.spell, None]
    spread = max(float((scores if panel.across else batch.within(scores)).var()), 1e-12)
    knobs, blocks = len(layout.bases), batch.block[-1] + 1

    words = dictionary(layout, context, set(recipe.families) & {CURVE, SPILL}, np.ones(knobs), constant=True)
    model = _Regression(panel, batch, measure, words, first_guess(panel, spread), spread)
    model.whiten(None)
    model.solve(np.arange(len(words.term)), steps=2)
    model.renew_noise(0, recipe.own_response)
    model.solve(model.active, steps=1)
    chance, by_knob = _chances(model, context, seed)

    network, families = None, set(recipe.families)
    if recipe.network and chance < 0.2:
        drift = panel.nuisance(batch)[0] @ model.weights[: len(model.rows.kind)]
        network, predicted = fit_network(panel, batch, scores[:, 0] - (drift - drift.mean()), seed)
        columns = panel.columns.copy()
        columns[:, -1] = network(columns[:, layout.lines], panel.context[panel.spells.unit]).mean(axis=-1)
        columns[batch.spell, -1] = predicted
        panel, families = replace(panel, columns=columns), families | {LEARNED}
    if chance < 0.2:
        strength = np.bincount(layout.knob[model.features()[:, 0]], model.weights[len(model.rows.kind) :] ** 2, knobs)
        words, simple = dictionary(layout, context, families, strength + 1e-6 * spread), model
        model = _Regression(panel, batch, measure, words, simple.noise, spread)
        model.nuisance = simple.nuisance
        model.whiten(simple.residual())
        main = (context.kind[words.context] == CONSTANT) & np.isin(words.family[words.term], [CURVE, SPILL, LEARNED])
        model.solve(np.flatnonzero(main), steps=1)
        for number in range(_ROUNDS):
            model.solve(model.best(recipe.most_features * (number + 1) // _ROUNDS), steps=2)
            if number < _ROUNDS - 1:
                model.renew_noise(int(os.environ.get("FAC", min(3, blocks // 150))), recipe.own_response)

    rng = np.random.default_rng(seed)
    fold = rng.permutation(blocks)[batch.block] % _FOLDS
    model.active = model.best(recipe.most_features)
    folds = [model.rows.moments(model.active, np.flatnonzero(fold == number)) for number in range(_FOLDS)]
    gram, moment = (sum(parts) for parts in zip(*folds, strict=True))
    for other in rest:
        more = _Rows(panel, other, measure, model.words, Whitener(model.noise, panel, other, measure.amount)).moments(model.active)
        gram, moment = gram + more[0], moment + more[1]
    fitted = evidence.posterior(gram, moment, model.prior())
    shocks = rng.standard_normal((len(moment), DRAWS))
    shocks = np.column_stack([np.zeros(len(moment)), shocks - shocks.mean(axis=1, keepdims=True)])
    weights = (fitted.mean[:, None] + fitted.root.T @ shocks)[len(model.rows.kind) :].astype(np.float32)
    pooled = len(panel.context) <= FEW_UNITS or not recipe.own_response
    held_out = _held_out(model, folds, fold, seed)
    return Effect(measure.scale, model.features(), weights, model.noise, model.nuisance, network, pooled, chance, by_knob, held_out)
