"""Choose features from a dictionary, and learn their prior and the random effects, on one batch."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from trimtab.tune.models.additive import empirical_bayes
from trimtab.tune.models.additive.covariance import Covariance, Whitener, fit_covariance
from trimtab.tune.models.additive.dictionary import Dictionary
from trimtab.tune.models.additive.whitened import WhitenedRows
from trimtab.tune.models.panel.outcome import ScoredMeasure
from trimtab.tune.models.panel.panel import PERIOD, BlockBatch, Panel

_LEAST_RELEVANCE = 0.01  # of a degree of freedom
# In variances of the measure: regressors are free, days may differ as much as anything, and drift by context is slight.
_FIRST_NUISANCE = np.array([100, 1, 0.003])
_DAMPING = 0.8  # of the prior's steps, since the sites are not quite independent
_LEAST_FREE = 0.25  # the part of the degrees of freedom that is taken to be left, however many features there are
_LEAST_NOISE = 1e-4  # of the measure's variance, so that a log with no noise can be whitened


class Regression:
    """`total_variance` is the variance of the measure's contrasts, which every prior is a multiple of."""

    def __init__(
        self,
        panel: Panel,
        batch: BlockBatch,
        measure: ScoredMeasure,
        dictionary: Dictionary,
        covariance: Covariance,
        total_variance: float,
    ) -> None:
        self.panel, self.batch, self.measure, self.dictionary = panel, batch, measure, dictionary
        self.covariance, self.total_variance, self.rows = (
            covariance,
            total_variance,
            WhitenedRows(panel, batch, measure, dictionary),
        )
        self.shifts = np.zeros(dictionary.prior_design.shape[1])
        self.nuisance = total_variance * _FIRST_NUISANCE
        self.active, self.weights = np.empty(0, int), np.empty(0)

    @property
    def variance(self) -> np.ndarray:
        return self.total_variance * np.exp(
            np.clip(self.dictionary.guess + self.dictionary.prior_design @ self.shifts, -40, 8)
        )

    def prior(self) -> np.ndarray:
        return np.r_[self.nuisance[self.rows.kind], self.variance[self.active]]

    def features(self) -> Int[np.ndarray, "active 3"]:
        return np.column_stack(
            [self.dictionary.terms[self.dictionary.term[self.active]], self.dictionary.context[self.active]]
        )

    def residual(self) -> np.ndarray:
        return self.rows.residual(self.active, self.weights)

    def whiten(self, residual: np.ndarray | None) -> None:
        whitener = Whitener(self.covariance, self.panel, self.batch, self.measure.amount)
        if residual is not None:
            whitener.downweight(residual)
        self.rows.whiten(whitener)

    def solve(self, active: np.ndarray, steps: int) -> None:
        """Fit these features, and let the fit and the prior of the whole dictionary improve each other."""
        self.active, rows, first = active, self.rows, len(self.rows.kind)
        gram, moment = rows.moments(active)
        for step in range(steps + 1):
            fitted = empirical_bayes.posterior(gram, moment, prior := self.prior())
            inside = empirical_bayes.sites(fitted, prior)
            used = 1 - 1 / (1 + inside.precision * prior)
            self.weights, self.used = fitted.mean, used.sum()
            if step in (0, steps):
                self.site_parameters = rows.sites(self.residual())
            for whole, part in zip(self.site_parameters, inside, strict=True):
                whole[active] = part[first:]
            if step < steps:
                guess = self.dictionary.guess + np.log(self.total_variance)
                self.shifts += _DAMPING * (
                    empirical_bayes.learn_shifts(self.site_parameters, guess, self.dictionary.prior_design, self.shifts)
                    - self.shifts
                )
                square, count = (np.bincount(rows.kind, part[:first], 3) for part in (fitted.mean**2, used))
                self.nuisance[PERIOD:] = ((square + 0.5 * self.nuisance) / (count + 0.5))[PERIOD:]

    def best(self, most: int) -> np.ndarray:
        relevance = self.site_parameters.relevance(self.variance)
        order = np.argsort(-relevance, kind="stable")[:most]
        return np.sort(order[relevance[order] > _LEAST_RELEVANCE])

    def refit_covariance(self, own_response: bool) -> None:
        """Fit the covariance to the residual, scaled up for what the features took out of it."""
        contrasts = len(self.batch.block) - (0 if self.panel.cross_sectional else self.batch.blocks)
        residual = self.residual() / np.sqrt(max(1 - self.used / max(contrasts, 1), _LEAST_FREE))
        self.covariance = fit_covariance(
            self.panel, self.batch, self.measure.amount, residual, self.covariance, _LEAST_NOISE * self.total_variance
        )
        if not own_response:
            self.covariance = replace(self.covariance, slopes=0 * self.covariance.slopes)
        self.whiten(residual)
