"""The random effects of the mixed model: each unit's level, drift and own response, and the noise."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.contraction import contract
from trimtab.tune.models.panel.panel import BlockBatch, Panel

WHITE, COUNTING, FAST, SLOW, TIME_OF_DAY, SETTING_EFFECT, LEVEL = range(7)
_ANY_LEVEL = 1e3  # in variances of the measure: units' levels say nothing of the knobs
_FAST_LAG, _SLOW_LAG = 2, 15  # in unit-days: mixtures of these two follow most rates of drift
_FIRST_SHARES, _FIRST_SLOPES = (0.2, 0.05, 0.1, 0.05, 0.2, 0.2), 0.1  # of the variance, where the search starts
_MOST_ROWS = 9_000  # that fix the variances to a few percent
_CELLS_AT_ONCE = 20_000  # of the blocks' matrices, so that their kernels stay in the cache
_TAILS = 8.0  # degrees of freedom of the units' differing noise


def _usual_step(panel: Panel, day: Int[np.ndarray, "blocks size"]) -> float:
    return max(float(np.median(np.diff(panel.days.time[day]))), 1) if day.shape[1] > 1 else 1.0


def _kernels(panel: Panel, day: Int[np.ndarray, "blocks size"], amount: np.ndarray, step: float) -> np.ndarray:
    """One matrix per block for each part, `WHITE` to `LEVEL`. `amount` is the weight behind each unit-day."""
    days = panel.days
    eye = np.broadcast_to(np.eye(day.shape[1]), (*day.shape, day.shape[1]))
    time = days.time[day]
    lag = np.abs(time[:, :, None] - time[:, None]) / step
    rhythm = days.rhythm[day]
    apart = sum((wave[:, :, None] - wave[:, None]) ** 2 for wave in np.moveaxis(rhythm, -1, 0))
    same = days.setting_ids[day][:, :, None] == days.setting_ids[day][:, None]
    parts = [eye, eye / amount[day][:, None], np.exp(-lag / _FAST_LAG), np.exp(-lag / _SLOW_LAG), np.exp(-apart), same]
    return np.stack([*parts, np.ones_like(eye)])


def slope_columns(panel: Panel) -> np.ndarray:
    """The columns in which a unit may differ from its context."""
    return np.r_[panel.layout.broad, panel.layout.learned]


@dataclass(frozen=True)
class Covariance:
    variances: Float[np.ndarray, " 7"]
    slopes: Float[np.ndarray, " slopes"]  # the variances of a unit's own coefficients

    def matrices(self, kernels: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "blocks size size"]:
        return np.tensordot(self.variances, kernels, 1) + (columns * self.slopes) @ columns.swapaxes(1, 2)


class Whitener:
    """Turns a batch's rows into independent ones of variance 1."""

    def __init__(self, model: Covariance, panel: Panel, batch: BlockBatch, amount: np.ndarray) -> None:
        self.batch = batch
        columns = panel.columns[np.ix_(batch.day, slope_columns(panel))].astype(float)

        def whitening(rows: np.ndarray, step: float) -> np.ndarray:
            covariance = model.matrices(_kernels(panel, batch.day[rows], amount, step), columns[rows])
            return np.linalg.inv(np.linalg.cholesky(covariance))

        self.factors = []
        for rows in batch.stacks:
            step, parts = _usual_step(panel, batch.day[rows]), rows.size * rows.shape[1] // _CELLS_AT_ONCE + 1
            self.factors.append(np.concatenate([whitening(some, step) for some in np.array_split(rows, parts)]))
        if not panel.cross_sectional:
            # However wide the prior on a level, thousands of units would add up to evidence from levels.
            self.factors = [factor - factor.mean(axis=2, keepdims=True) for factor in self.factors]

    def downweight(self, residual: Float[np.ndarray, " rows"]) -> None:
        """Give less say to blocks that are noisier than the rest."""
        size = np.bincount(self.batch.block)
        noise_ratio = (_TAILS + np.bincount(self.batch.block, self(residual[:, None])[:, 0] ** 2)) / (_TAILS + size - 1)
        for rows, factor in zip(self.batch.stacks, self.factors, strict=True):
            factor /= np.sqrt(noise_ratio[self.batch.block[rows[:, 0]]])[:, None, None]

    def __call__(self, values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        white = np.empty(values.shape, values.dtype)
        for factor, stack, out in zip(self.factors, self.batch.stacked(values), self.batch.stacked(white), strict=True):
            np.matmul(factor.astype(values.dtype), stack, out=out)
        return white


def first_guess(panel: Panel, variance: float) -> Covariance:
    slopes = len(slope_columns(panel))
    variances = variance * np.array([*_FIRST_SHARES, 1 if panel.cross_sectional else _ANY_LEVEL])
    return Covariance(variances, np.full(slopes, _FIRST_SLOPES * variance / slopes))


def fit_covariance(
    panel: Panel, batch: BlockBatch, amount: np.ndarray, residual: np.ndarray, start: Covariance, floor: float
) -> Covariance:
    """Maximum likelihood, with at least `floor` of white noise."""
    from scipy.optimize import minimize

    columns = panel.columns[np.ix_(batch.day, slope_columns(panel))].astype(float)
    count, part = columns.shape[1], min(1.0, _MOST_ROWS / len(residual))
    samples = [rows[np.linspace(0, len(rows) - 1, int(np.ceil(part * len(rows)))).astype(int)] for rows in batch.stacks]
    kernels = [_kernels(panel, batch.day[rows], amount, _usual_step(panel, batch.day[rows])) for rows in samples]
    stacks = [(each, columns[rows], residual[rows, None]) for each, rows in zip(kernels, samples, strict=True)]
    variance = start.variances[:LEVEL].sum() + start.slopes.sum()
    begin = np.log(np.r_[start.variances, start.slopes] + 1e-3 * variance / count)

    def unpack(point: np.ndarray) -> Covariance:
        return Covariance(
            np.exp(point[: LEVEL + 1]) + floor * (np.arange(LEVEL + 1) == WHITE), np.exp(point[LEVEL + 1 :])
        )

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        model, total, gradient = unpack(point), 0.0, np.zeros(len(point))
        for kernels, own, error in stacks:
            covariance = model.matrices(kernels, own)
            inverse = np.linalg.inv(covariance)
            solved = inverse @ error
            total += np.linalg.slogdet(covariance)[1].sum() + (error * solved).sum()
            inverse -= solved * solved.swapaxes(1, 2)
            gradient += np.r_[
                kernels.reshape(LEVEL + 1, -1) @ inverse.ravel(), contract("bis,bis->s", own, inverse @ own)
            ]
        gradient[LEVEL] *= panel.cross_sectional
        # A weak pull to the start settles what the log cannot tell apart.
        return total + ((point - begin) ** 2).sum() / 4, gradient * np.exp(point) + (point - begin) / 2

    bounds = [(value - 16, value + 6) for value in begin]
    return unpack(minimize(loss, begin, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15}).x)
