"""Choose features from a dictionary, and learn their prior and the noise, on one batch."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from trimtab.tune.default import evidence
from trimtab.tune.default.measure import Measure
from trimtab.tune.default.noise import Noise, Whitener, fit_noise
from trimtab.tune.default.panel import PERIOD, Batch, Panel
from trimtab.tune.default.rows import WhiteRows
from trimtab.tune.default.terms import Dictionary

_LEAST_WORTH = 0.01


class Regression:
    """`spread` is the variance of the measure's contrasts, which every prior is a multiple of."""

    def __init__(
        self, panel: Panel, batch: Batch, measure: Measure, words: Dictionary, noise: Noise, spread: float
    ) -> None:
        self.panel, self.batch, self.measure, self.words = panel, batch, measure, words
        self.noise, self.spread, self.rows = noise, spread, WhiteRows(panel, batch, measure, words)
        self.shifts = np.zeros(words.traits.shape[1])
        self.nuisance = spread * np.array([100, 1, 0.003])
        self.active, self.weights = np.empty(0, int), np.empty(0)

    @property
    def variance(self) -> np.ndarray:
        return self.spread * np.exp(np.clip(self.words.guess + self.words.traits @ self.shifts, -40, 8))

    def prior(self) -> np.ndarray:
        return np.r_[self.nuisance[self.rows.kind], self.variance[self.active]]

    def features(self) -> Int[np.ndarray, "active 3"]:
        return np.column_stack([self.words.terms[self.words.term[self.active]], self.words.context[self.active]])

    def residual(self) -> np.ndarray:
        return self.rows.residual(self.active, self.weights)

    def whiten(self, residual: np.ndarray | None) -> None:
        whitener = Whitener(self.noise, self.panel, self.batch, self.measure.amount)
        if residual is not None:
            whitener.temper(residual)
        self.rows.whiten(whitener)

    def solve(self, active: np.ndarray, steps: int) -> None:
        """Fit these features, and let the fit and the prior of the whole dictionary improve each other."""
        self.active, rows, first = active, self.rows, len(self.rows.kind)
        gram, moment = rows.moments(active)
        for step in range(steps + 1):
            fitted = evidence.posterior(gram, moment, prior := self.prior())
            inside = evidence.sites(fitted, prior)
            used = 1 - 1 / (1 + inside.precision * prior)
            self.weights, self.used = fitted.mean, used.sum()
            if step in (0, steps):
                self.said = rows.sites(self.residual())
            for whole, part in zip(self.said, inside, strict=True):
                whole[active] = part[first:]
            if step < steps:
                guess = self.words.guess + np.log(self.spread)
                self.shifts += 0.8 * (
                    evidence.learn_shifts(self.said, guess, self.words.traits, self.shifts) - self.shifts
                )
                square, count = (np.bincount(rows.kind, part[:first], 3) for part in (fitted.mean**2, used))
                self.nuisance[PERIOD:] = ((square + 0.5 * self.nuisance) / (count + 0.5))[PERIOD:]

    def best(self, most: int) -> np.ndarray:
        worth = self.said.worth(self.variance)
        order = np.argsort(-worth, kind="stable")[:most]
        return np.sort(order[worth[order] > _LEAST_WORTH])

    def renew_noise(self, own_response: bool) -> None:
        """Fit the noise to the residual, scaled up for what the features took out of it."""
        contrasts = len(self.batch.block) - (0 if self.panel.across else self.batch.blocks)
        residual = self.residual() / np.sqrt(max(1 - self.used / max(contrasts, 1), 0.25))
        self.noise = fit_noise(self.panel, self.batch, self.measure.amount, residual, self.noise, 1e-4 * self.spread)
        if not own_response:
            self.noise = replace(self.noise, slopes=0 * self.noise.slopes)
        self.whiten(residual)
