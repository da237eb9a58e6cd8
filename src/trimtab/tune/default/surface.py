"""A learned effect, brought to the units of one log: each unit's level and own response, and any setting's result."""

from copy import copy
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.effect import DRAWS, Effect
from trimtab.tune.default.measure import Measure
from trimtab.tune.default.noise import QUIRK, Whitener, slope_columns
from trimtab.tune.default.panel import Batch, Panel
from trimtab.tune.default.polynomial import Polynomial, Units
from trimtab.tune.default.spells import group_mean

MEAN, ALL = slice(0, 1), slice(None)
_OPTIONS_AT_ONCE = 30_000


def chunks(table: Float[np.ndarray, "units columns"], options: int) -> list[slice]:
    """Runs of units whose options, with all their draws, take little memory."""
    size = max(_OPTIONS_AT_ONCE // max(options, 1), 1)
    return [slice(start, start + size) for start in range(0, len(table), size)]


class Surface:
    """Results have a last axis of draws, the first of which is the mean. `MEAN` or `ALL` picks from it."""

    def __init__(self, effect: Effect, panel: Panel, measure: Measure, current: np.ndarray, seed: int) -> None:
        self.effect, self.layout, self.size = effect, panel.layout, measure.size
        self.slopes = slope_columns(panel)
        self._facts = panel.context[:, : effect.network.by_context.shape[1] if effect.network else 0]
        self._drawn = Polynomial.of(effect.features, effect.weights, panel.context)
        self._mean = self._drawn.first_draw()
        units, rng = len(panel.context), np.random.default_rng(seed)
        if effect.network:
            columns = panel.columns.copy()
            columns[:, -1] = self.learned(columns, panel.spells.unit)[:, 0]
            panel = replace(panel, columns=columns)
        self.own = np.zeros((units, len(self.slopes), 1 + DRAWS), np.float32)
        spread = np.sqrt(effect.noise.slopes).astype(np.float32)[:, None]
        np.multiply(spread, _shocks(rng, (units, len(self.slopes))), out=self.own[..., 1:])
        # What sets the current setting apart from the curves, and would be left behind with it.
        self.quirk = np.zeros(units)
        known = ~np.isnan(measure.scores)
        level = np.full(len(known), np.nan)
        last = np.zeros(units, int)
        last[panel.spells.unit[known]] = panel.block[known]
        residual = measure.scores - self._mean(panel.columns, unit=panel.spells.unit)[:, 0]
        for batch in panel.batches(known):
            level[batch.spell] = self._adapt(panel, batch, measure, residual, last, current, rng)
        recent = known & (panel.block == last[panel.spells.unit])
        if effect.pooled:
            self.own[:], self.quirk[:], recent = 0, 0, known
        self.baseline = group_mean(np.where(recent, level, np.nan), panel.spells.unit, units, panel.spells.length)
        self._own_mean = np.asfortranarray(self.own[..., MEAN])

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
        effect, columns = self.effect, panel.columns[np.ix_(batch.spell, self.slopes)]
        residual = residual[batch.spell]
        whiten, (nuisance, kind) = Whitener(effect.noise, panel, batch, measure.amount), panel.nuisance(batch)
        white = whiten(np.column_stack([nuisance, residual]))
        gram = white.T @ white
        drift = nuisance @ np.linalg.solve(gram[:-1, :-1] + np.diag(1 / effect.nuisance[kind]), gram[:-1, -1])
        error, own = whiten((residual - drift)[:, None]), whiten(columns)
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
        return residual - np.einsum("ij,ij->i", columns, self.own[batch.unit, :, 0])

    def take(self, units: Units) -> "Surface":
        part = copy(self)
        part._drawn, part._mean = self._drawn.take(units), self._mean.take(units)
        for name in ("own", "_own_mean", "_facts", "size", "quirk", "baseline"):
            setattr(part, name, getattr(self, name)[units])
        return part

    def shared(self, draws: slice) -> Polynomial:
        """The part of the score that comes from the fleet's curves."""
        return self._mean if draws == MEAN else self._drawn

    def _own(self, draws: slice) -> Float[np.ndarray, "units slopes draws"]:
        return self._own_mean if draws == MEAN else self.own

    def learned(self, columns: Float[np.ndarray, "*rows columns"], unit: Units = ALL) -> np.ndarray:
        """The network's column."""
        assert self.effect.network
        return _as_draws(self.effect.network(columns[..., self.layout.lines], self._facts[unit]), ALL)

    def score(
        self, columns: Float[np.ndarray, "units columns"], draws: slice, less: np.ndarray | None = None
    ) -> Float[np.ndarray, "units draws"]:
        """The knobs' part of each unit's score, less that at `less`. The network's column must be 0."""
        slopes = columns[:, self.slopes] - (0 if less is None else less[:, self.slopes])
        score = self.shared(draws)(columns, less) + np.einsum("us,usd->ud", slopes, self._own(draws))
        for sign, end in ((1, columns), (-1, less)):
            if self.effect.network and end is not None:
                score += sign * self.trust(end, draws) * self.learned(end)[:, draws]
        return score

    def trust(self, columns: np.ndarray, draws: slice) -> Float[np.ndarray, "units draws"]:
        """Each unit's coefficient on the network's column."""
        return self.coefficients(columns, np.array([columns.shape[1] - 1]), draws)[1][0]

    def coefficients(
        self, columns: np.ndarray, moved: np.ndarray, draws: slice
    ) -> tuple[np.ndarray, Float[np.ndarray, "pairs units draws"]]:
        """The pairs and weights of `Polynomial.split`, with each unit's own response."""
        pairs, slopes = self.shared(draws).split(columns, moved)
        weights = slopes.of(np.arange(len(pairs)))
        for here, there in np.argwhere(moved[:, None] == self.slopes):
            weights[here] += self._own(draws)[:, there]
        return pairs, weights

    def learned_rise(
        self, moved: np.ndarray, encoded: np.ndarray, current: np.ndarray, start: np.ndarray, draws: slice
    ) -> Float[np.ndarray, "units 1+options draws"]:
        """The network's part of `rise`."""
        assert self.effect.network
        network, lines, trust = self.effect.network, self.layout.lines, self.trust(start, draws)
        inside = np.isin(lines, moved)
        rises, steps = np.empty((1 + len(encoded), *trust.shape), np.float32), encoded[:, lines] * inside
        for some in chunks(start, len(encoded)):
            first, facts = start[some][:, lines], self._facts[some]
            base, stay = network(np.stack([first, np.where(inside, current[some][:, lines], first)]), facts)
            rises[0, some] = _as_draws(stay - base, draws)
            rises[1:, some] = _as_draws(network.on_grid(first * ~inside, facts, steps) - base, draws)
        rises *= trust
        return rises.swapaxes(0, 1)


def _as_draws(members: Float[np.ndarray, "*rows members"], draws: slice) -> Float[np.ndarray, "*rows draws"]:
    """The mean of the members, then a member for each draw."""
    mean = members.mean(axis=-1, keepdims=True)
    return mean if draws == MEAN else np.concatenate([mean, members[..., np.arange(DRAWS) % members.shape[-1]]], -1)


def _shocks(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    half = rng.standard_normal((*shape, DRAWS // 2), np.float32)
    return np.concatenate([half, -half], axis=-1)
