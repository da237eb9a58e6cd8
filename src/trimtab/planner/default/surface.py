"""A learned effect, brought to the units of one log: each unit's level and own response, and any setting's result."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from trimtab.planner.default.effect import DRAWS, Effect, feature_values, spell_scores
from trimtab.planner.default.measure import Measure
from trimtab.planner.default.noise import QUIRK, Whitener, slope_columns
from trimtab.planner.default.panel import Batch, Panel
from trimtab.planner.default.spells import group_mean

MEAN, ALL = slice(0, 1), slice(None)
_UNITS_AT_ONCE = 256
Units = slice | np.ndarray


class Surface:
    """Results have a last axis of draws, the first of which is the mean. `MEAN` or `ALL` picks from it."""

    def __init__(self, effect: Effect, panel: Panel, measure: Measure, current: np.ndarray, seed: int) -> None:
        self.effect, self.layout, self.context, self.size = effect, panel.layout, panel.context, measure.size
        self.slopes = slope_columns(panel)
        units, rng = len(panel.context), np.random.default_rng(seed)
        if effect.network:
            columns = panel.columns.copy()
            columns[:, -1] = self.learned(columns, panel.context[panel.spells.unit])[:, 0]
            panel = replace(panel, columns=columns)
        self.own = np.zeros((units, len(self.slopes), 1 + DRAWS), np.float32)
        self.own[..., 1:] = np.sqrt(effect.noise.slopes)[:, None] * _shocks(rng, (units, len(self.slopes)))
        # What sets the current setting apart from the curves, and would be left behind with it.
        self.quirk = np.zeros(units)
        known = ~np.isnan(measure.scores)
        level = np.full(len(known), np.nan)
        last = np.zeros(units, int)
        last[panel.spells.unit[known]] = panel.block[known]
        residual = measure.scores - spell_scores(panel, effect.features, effect.weights[:, 0])
        for batch in panel.batches(known):
            level[batch.spell] = self._adapt(panel, batch, measure, residual, last, current, rng)
        recent = known & (panel.block == last[panel.spells.unit])
        if effect.pooled:
            self.own[:], self.quirk[:], recent = 0, 0, known
        self.baseline = group_mean(np.where(recent, level, np.nan), panel.spells.unit, units, panel.spells.length)
        self._parts: dict[bytes, tuple[np.ndarray, list[np.ndarray], np.ndarray]] = {}

    def _adapt(
        self,
        panel: Panel,
        batch: Batch,
        measure: Measure,
        residual: np.ndarray,
        last: np.ndarray,
        current: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Condition the units' own coefficients on their residuals, and return the scores without the knobs' part."""
        effect, columns = self.effect, panel.columns[batch.spell]
        residual = residual[batch.spell]
        whiten, (nuisance, kind) = Whitener(effect.noise, panel, batch, measure.amount), panel.nuisance(batch)
        white = whiten(np.column_stack([nuisance, residual]))
        gram = white.T @ white
        drift = nuisance @ np.linalg.solve(gram[:-1, :-1] + np.diag(1 / effect.nuisance[kind]), gram[:-1, -1])
        error, own = whiten((residual - drift)[:, None]), whiten(columns[:, self.slopes])
        running = (panel.spells.settings[batch.spell] == current[batch.unit]).all(axis=1)
        running = whiten(running[:, None].astype(float))
        slopes = effect.noise.slopes.astype(np.float32)
        for rows in batch.stacks:
            rows = rows[panel.block[batch.spell[rows[:, 0]]] == last[batch.unit[rows[:, 0]]]]
            unit, seen = batch.unit[rows[:, 0]], own[rows]
            gain = (seen * slopes).swapaxes(1, 2)
            # Draws from the prior become draws from the posterior when simulated data are taken off the real.
            values, vectors = np.linalg.eigh(np.eye(rows.shape[1], dtype=np.float32) - seen @ gain)
            simulated = seen @ self.own[unit]
            simulated[..., 1:] += (vectors * np.sqrt(values.clip(0))[:, None]) @ _shocks(rng, rows.shape)
            self.own[unit] += gain @ (error[rows].astype(np.float32) - simulated)
            self.quirk[unit] = effect.noise.variances[QUIRK] * (running[rows] * error[rows]).sum(axis=(1, 2))
        return residual - np.einsum("ij,ij->i", columns[:, self.slopes], self.own[batch.unit, :, 0])

    def learned(self, columns: np.ndarray, context: np.ndarray) -> np.ndarray:
        """The network's column: the mean of its members, then a member for each draw."""
        assert self.effect.network
        members = self.effect.network(columns[..., self.layout.lines], context)
        return np.concatenate(
            [members.mean(axis=-1, keepdims=True), members[..., np.arange(DRAWS) % members.shape[-1]]], -1
        )

    def shared_score(
        self, columns: Float[np.ndarray, "units columns"], draws: slice
    ) -> Float[np.ndarray, "units draws"]:
        """The part of the score that comes from the fleet's curves."""
        effect, starts = self.effect, range(0, len(columns), _UNITS_AT_ONCE)
        chunks = (slice(start, start + _UNITS_AT_ONCE) for start in starts)
        values = (feature_values(columns[units], self.context[units], effect.features) for units in chunks)
        return np.concatenate([part @ effect.weights[:, draws] for part in values])

    def score(self, columns: Float[np.ndarray, "units columns"], draws: slice) -> Float[np.ndarray, "units draws"]:
        """The knobs' part of each unit's score. The network's column must be 0: it is worked out here."""
        score = self.shared_score(columns, draws)
        score += (columns[:, None, self.slopes] @ self.own[..., draws])[:, 0]
        if self.effect.network:
            score += self.trust(columns, draws) * self.learned(columns, self.context)[:, draws]
        return score

    def trust(self, columns: np.ndarray, draws: slice, units: Units = ALL) -> Float[np.ndarray, "units draws"]:
        """Each unit's coefficient on the network's column."""
        return self.coefficients(columns, np.array([columns.shape[1] - 1]), draws, units)[1][:, 0]

    def coefficients(
        self, columns: np.ndarray, moved: np.ndarray, draws: slice, units: Units = ALL, times: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the other columns as they are, the score is a constant plus a weighted sum of products of two moved
        columns. Returns those pairs, with each moved column times 1 first, and their weights [units, pairs, draws],
        each unit's multiplied by `times`.
        """
        if (key := moved.tobytes()) not in self._parts:
            features = self.effect.features
            inside = np.isin(features[:, :2], moved)
            pair = -np.sort(-np.where(inside, features[:, :2], 0), axis=1)
            pairs = np.vstack([np.column_stack([moved, 0 * moved]), np.unique(pair[inside.all(axis=1)], axis=0)])
            fixed = np.column_stack([np.where(inside, 0, features[:, :2]).max(axis=1), features[:, 2]])
            self._parts[key] = pairs, [np.flatnonzero((pair == each).all(axis=1)) for each in pairs], fixed
        pairs, members, fixed = self._parts[key]
        weights = self.effect.weights[:, draws]
        columns, context = columns[units], self.context[units]
        result = np.zeros((len(columns), len(pairs), weights.shape[1]), np.float32)
        for index, mine in enumerate(members):
            if len(mine):
                values = context.take(fixed[mine, 1], axis=1) * times
                if fixed[mine, 0].any():
                    values *= columns.take(fixed[mine, 0], axis=1)
                np.matmul(values, weights[mine], out=result[:, index])
        _, here, there = np.intersect1d(moved, self.slopes, return_indices=True)
        result[:, here] += self.own[units, :, draws][:, there] * np.expand_dims(times, -1)
        return pairs, result


def _shocks(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    half = rng.standard_normal((*shape, DRAWS // 2), np.float32)
    return np.concatenate([half, -half], axis=-1)
