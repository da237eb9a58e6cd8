"""A learned effect, brought to the units of one log: each unit's level and own response, and any setting's result."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.additive.covariance import SETTING_EFFECT, Whitener, slope_columns
from trimtab.tune.models.additive.effect import DRAWS, Effect
from trimtab.tune.models.additive.polynomial import Polynomial
from trimtab.tune.models.contraction import contract
from trimtab.tune.models.interface import ALL, MEAN
from trimtab.tune.models.panel.outcome import ScoredMeasure
from trimtab.tune.models.panel.panel import BlockBatch, Panel
from trimtab.tune.models.panel.unit_days import group_mean
from trimtab.tune.models.slicing import Units, cut


class UnitEffects:
    """Results have a last axis of draws, the first of which is the mean. `MEAN` or `ALL` picks from it."""

    def __init__(self, effect: Effect, panel: Panel, measure: ScoredMeasure, current: np.ndarray, seed: int) -> None:
        self.effect, self.size = effect, measure.size
        self.slopes = slope_columns(panel)
        self._drawn = Polynomial.of(effect.features, effect.weights, panel.context)
        self._mean = self._drawn.first_draw()
        units, rng = len(panel.context), np.random.default_rng(seed)
        self._stacked_column = panel.layout.learned
        self.own = np.zeros((units, len(self.slopes), 1 + DRAWS), np.float32)
        std = np.sqrt(effect.covariance.slopes).astype(np.float32)[:, None]
        np.multiply(std, _shocks(rng, (units, len(self.slopes))), out=self.own[..., 1:])
        # What sets the current setting apart from the curves, and would be left behind with it.
        self.setting_effect = np.zeros(units)
        known = ~np.isnan(measure.scores)
        level = np.full(len(known), np.nan)
        last = np.zeros(units, int)
        last[panel.days.unit[known]] = panel.block[known]
        residual = measure.scores - self._mean(panel.columns, unit=panel.days.unit)[:, 0]
        for batch in panel.batches(known):
            level[batch.day] = self._adapt(panel, batch, measure, residual, last, current, rng)
        recent = known & (panel.block == last[panel.days.unit])
        if effect.pooled:
            self.own[:], self.setting_effect[:], recent = 0, 0, known
        self.level = group_mean(np.where(recent, level, np.nan), panel.days.unit, units, panel.days.length)
        self._own_mean = np.asfortranarray(self.own[..., MEAN])

    def _adapt(
        self,
        panel: Panel,
        batch: BlockBatch,
        measure: ScoredMeasure,
        residual: np.ndarray,
        last: np.ndarray,
        current: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Condition the units' own coefficients on their residuals, and return the scores without the knobs' part."""
        effect, columns = self.effect, panel.columns[np.ix_(batch.day, self.slopes)]
        residual = residual[batch.day]
        whiten, (nuisance, kind) = Whitener(effect.covariance, panel, batch, measure.amount), panel.nuisance(batch)
        white = whiten(np.column_stack([nuisance, residual]))
        gram = white.T @ white
        drift = nuisance @ np.linalg.solve(gram[:-1, :-1] + np.diag(1 / effect.nuisance[kind]), gram[:-1, -1])
        error, own = whiten((residual - drift)[:, None]), whiten(columns)
        running = (panel.days.settings[batch.day] == current[batch.unit]).all(axis=1)
        running = whiten(running[:, None].astype(float))
        slopes = effect.covariance.slopes.astype(np.float32)
        for rows in batch.stacks:
            rows = rows[panel.block[batch.day[rows[:, 0]]] == last[batch.unit[rows[:, 0]]]]
            unit, seen = batch.unit[rows[:, 0]], own[rows]
            gain = (seen * slopes).swapaxes(1, 2)
            # Draws from the prior become draws from the posterior when simulated data are taken off the real.
            values, vectors = np.linalg.eigh(np.eye(rows.shape[1], dtype=np.float32) - seen @ gain)
            simulated = seen @ self.own[unit]
            simulated[..., 1:] += (vectors * np.sqrt(values.clip(0))[:, None]) @ _shocks(rng, rows.shape)
            self.own[unit] += gain @ (error[rows].astype(np.float32) - simulated)
            self.setting_effect[unit] = effect.covariance.variances[SETTING_EFFECT] * (running[rows] * error[rows]).sum(
                axis=(1, 2)
            )
        return residual - contract("ij,ij->i", columns, self.own[batch.unit, :, 0])

    def take(self, units: Units, draws: slice) -> UnitEffects:
        """For some units, and with no more draws than these."""
        mean = self._mean.take(units)
        return cut(
            self,
            units,
            *("size", "level", "setting_effect", "_own_mean", "stacking_weight"),
            own=self._own(draws)[units],
            _mean=mean,
            _drawn=mean if draws == MEAN else self._drawn.take(units),
        )

    def shared(self, draws: slice) -> Polynomial:
        """The part of the score that comes from the fleet's curves."""
        return self._mean if draws == MEAN else self._drawn

    def _own(self, draws: slice) -> Float[np.ndarray, "units slopes draws"]:
        return self._own_mean if draws == MEAN else self.own

    def score(self, columns: Float[np.ndarray, "units columns"], draws: slice) -> Float[np.ndarray, "units draws"]:
        """The knobs' part of each unit's score."""
        return self.shared(draws)(columns) + contract("us,usd->ud", columns[:, self.slopes], self._own(draws))

    @cached_property
    def stacking_weight(self) -> Float[np.ndarray, "units draws"]:
        """Each unit's coefficient on the network's prediction."""
        ones = np.ones((len(self.size), 1), np.float32)
        return self.coefficients(ones, np.array([self._stacked_column]), ALL)[1][0]

    def coefficients(
        self, columns: np.ndarray, moved: np.ndarray, draws: slice
    ) -> tuple[np.ndarray, Float[np.ndarray, "pairs units draws"]]:
        """The pairs and weights of `Polynomial.split`, with each unit's own response."""
        pairs, slopes = self.shared(draws).split(columns, moved)
        weights = slopes.of(np.arange(len(pairs)))
        for here, there in np.argwhere(moved[:, None] == self.slopes):
            weights[here] += self._own(draws)[:, there]
        return pairs, weights


def _shocks(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    half = rng.standard_normal((*shape, DRAWS // 2), np.float32)
    return np.concatenate([half, -half], axis=-1)
