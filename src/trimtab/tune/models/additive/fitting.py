"""Learn what the knobs do to one measure: a pilot with plain curves, then as much more as the log supports."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.additive import empirical_bayes
from trimtab.tune.models.additive.covariance import Covariance, Whitener, first_guess
from trimtab.tune.models.additive.dictionary import CURVE, SPILL, STACKED, Dictionary, build_dictionary
from trimtab.tune.models.additive.effect import DRAWS, Effect
from trimtab.tune.models.additive.regression import Regression
from trimtab.tune.models.additive.sign_flip import sign_flip_test
from trimtab.tune.models.additive.whitened import WhitenedRows
from trimtab.tune.models.panel.context import CONSTANT, FEW_UNITS, UnitContext
from trimtab.tune.models.panel.outcome import ScoredMeasure
from trimtab.tune.models.panel.panel import BlockBatch, Panel
from trimtab.tune.models.panel.switchback import switchback_p_values

_WORTH_A_LOOK = 0.2  # the p-value under which more than plain curves are tried


@dataclass(frozen=True)
class Complexity:
    term_kinds: frozenset[int]
    most_features: int
    rounds: int  # of adding features
    own_response: bool


@dataclass(frozen=True)
class Pilot:
    """What plain curves show of a measure."""

    p_value: float
    knob_p_values: Float[np.ndarray, " knobs"]
    resolution: float
    strength: Float[np.ndarray, " knobs"]
    covariance: Covariance
    nuisance: Float[np.ndarray, " 3"]
    total_variance: float
    residual: Float[np.ndarray, " days"]  # NaN outside the first batch, as is `adjusted`
    adjusted: Float[np.ndarray, " days"]  # the scores less the nuisance

    @property
    def promising(self) -> bool:
        return self.p_value < _WORTH_A_LOOK


def _with_switchbacks(
    panel: Panel, measure: ScoredMeasure, p_value: float, by_knob: Float[np.ndarray, " knobs"]
) -> tuple[float, Float[np.ndarray, " knobs"]]:
    """A knob that follows the calendar has a second test, and Bonferroni's correction allows for that."""
    found = switchback_p_values(panel, measure.scores)
    if not (tested := ~np.isnan(found)).any():
        return p_value, by_knob
    by_knob, knobs = by_knob.copy(), panel.layout.knob[panel.layout.lines[tested]]
    by_knob[knobs] *= 2
    np.minimum.at(by_knob, knobs, 2 * np.bincount(knobs)[knobs] * found[tested])
    return min(2 * p_value, 2 * tested.sum() * found[tested].min(), 1.0), by_knob.clip(max=1)


@dataclass(frozen=True)
class MeasureFit:
    """One measure's regression. Its form is chosen on the first batch, and its coefficients on all."""

    panel: Panel
    context: UnitContext
    measure: ScoredMeasure
    complexity: Complexity
    seed: int

    def batches(self, used: np.ndarray | bool = True) -> list[BlockBatch]:
        return self.panel.batches(~np.isnan(self.measure.scores) & used, self.seed)

    def _dictionary(self, pilot: Pilot | None) -> Dictionary:
        layout, kinds, most = self.panel.layout, set(self.complexity.term_kinds), self.complexity.most_features
        if pilot and pilot.promising:
            return build_dictionary(layout, self.context, kinds, pilot.strength, most_pairs=most // 2)
        return build_dictionary(layout, self.context, kinds & {CURVE, SPILL}, np.ones(len(layout.bases)), 0, True)

    def pilot(self) -> Pilot:
        panel, layout, (batch, *rest) = self.panel, self.panel.layout, self.batches()
        scores, dictionary = self.measure.scores[batch.day, None], self._dictionary(None)
        variance = max(float((scores if panel.cross_sectional else batch.within(scores)).var()), 1e-12)
        model = Regression(panel, batch, self.measure, dictionary, first_guess(panel, variance), variance)
        model.whiten(None)
        model.solve(np.arange(len(dictionary.term)), steps=2)
        model.refit_covariance(self.complexity.own_response)
        model.solve(model.active, steps=1)

        lines = model.site_parameters.precision[np.isin(dictionary.terms[dictionary.term, 0], layout.lines)]
        resolution = float(max(np.median(lines) * (1 + len(rest)), 1 / variance) ** -0.5)
        sizes = model.weights[len(model.rows.kind) :] ** 2
        strength = np.bincount(layout.knob[model.features()[:, 0]], sizes, len(layout.bases)) + 1e-6 * variance
        by_day, drift = np.full((2, len(panel.days)), np.nan), model.rows.drift(model.weights)
        by_day[:, batch.day] = model.residual(), model.rows.plain_target - drift + drift.mean()
        tests = _with_switchbacks(panel, self.measure, *sign_flip_test(model, self.seed))
        return Pilot(*tests, resolution, strength, model.covariance, model.nuisance, variance, *by_day)

    def effect(self, pilot: Pilot, used: Bool[np.ndarray, " days"] | bool = True) -> Effect:
        panel, complexity, (batch, *rest) = self.panel, self.complexity, self.batches(used)
        dictionary, rounds = self._dictionary(pilot), complexity.rounds * pilot.promising
        model = Regression(panel, batch, self.measure, dictionary, pilot.covariance, pilot.total_variance)
        model.nuisance = pilot.nuisance.copy()
        model.whiten(np.nan_to_num(pilot.residual[batch.day]))
        main = np.isin(dictionary.term_kind[dictionary.term], [CURVE, SPILL, STACKED])
        model.solve(
            np.flatnonzero(main & (self.context.kind[dictionary.context] == CONSTANT)), steps=1 if rounds else 3
        )
        for number in range(1, rounds + 1):
            model.solve(model.best(complexity.most_features * number // rounds), steps=2)
            if number < rounds:
                model.refit_covariance(complexity.own_response)
        model.active = model.best(complexity.most_features) if rounds else model.active

        gram, moment = model.rows.moments(model.active)
        terms, term = np.unique(dictionary.term[model.active], return_inverse=True)
        chosen = replace(dictionary, terms=dictionary.terms[terms], term=term, context=dictionary.context[model.active])
        for other in rest:
            rows = WhitenedRows(panel, other, self.measure, chosen)
            rows.whiten(Whitener(model.covariance, panel, other, self.measure.amount))
            more = rows.moments(np.arange(len(term)))
            gram, moment = gram + more[0], moment + more[1]
        fitted = empirical_bayes.posterior(gram, moment, model.prior())
        shocks = np.random.default_rng(self.seed).standard_normal((len(fitted.mean), DRAWS))
        shocks = np.column_stack([np.zeros(len(shocks)), shocks - shocks.mean(axis=1, keepdims=True)])
        return Effect(
            link=self.measure.link,
            features=model.features(),
            weights=(fitted.mean[:, None] + fitted.root.T @ shocks)[len(model.rows.kind) :].astype(np.float32),
            covariance=model.covariance,
            nuisance=model.nuisance,
            pooled=len(panel.context) <= FEW_UNITS or not complexity.own_response,
            p_value=pilot.p_value,
            knob_p_values=pilot.knob_p_values,
            resolution=pilot.resolution,
        )
