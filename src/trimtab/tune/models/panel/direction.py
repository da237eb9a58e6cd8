"""Whether a knob follows a counter, or the counter follows the knob, by the likelihood of each order.

A knob that moves a counter shifts it, and leaves the shape of its noise alone. A rule that sets a knob from a counter
cuts the counter's distribution in pieces instead. This is the additive-noise test of causal discovery.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import expit, gammaln

from trimtab.tune.models.panel.unit_days import group_mean

_SHAPES = (1, 2, 4, 8)  # of the generalised normal, from heavy tails to nearly uniform
_FEW_LEVELS = 8  # a knob with more is taken as continuous
_CLEAR = 2.0  # Vuong's statistic, from which the counter is taken to come first


def _density(values: np.ndarray, design: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " rows"]:
    """Each row's log density under a linear model, with the shape of noise that fits best."""
    errors = np.abs(values - design @ np.linalg.lstsq(design, values, rcond=1e-9)[0]) + 1e-9 * values.std()
    scales = [(shape * np.mean(errors**shape)) ** (1 / shape) for shape in _SHAPES]
    fits = (
        np.log(s / 2 / scale) - gammaln(1 / s) - (errors / scale) ** s for s, scale in zip(_SHAPES, scales, strict=True)
    )
    return max(fits, key=np.sum)


def _probability(level: Int[np.ndarray, " rows"], design: Float[np.ndarray, "rows columns"]) -> np.ndarray:
    """Each row's log probability under an ordered logit with lapses: rows on which the rule was not followed."""
    levels, design = level.max() + 1, (design - design.mean(axis=0)) / (design.std(axis=0) + 1e-9)
    shares = np.bincount(level) / len(level)

    def fit(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' log probabilities, and the gradient of their sum."""
        order, index, kept = np.argsort(point[1:levels]), design @ point[levels:], expit(-point[0])
        cuts = np.r_[-np.inf, point[1:levels][order], np.inf]
        upper, lower = expit(cuts[level + 1] - index), expit(cuts[level] - index)
        probability = kept * (upper - lower) + expit(point[0]) * shares[level] + 1e-300
        by_upper, by_lower = (kept * each * (1 - each) / probability for each in (upper, lower))
        by_cut = np.bincount(level, by_upper)[:-1] - np.bincount(level, by_lower)[1:]
        by_lapse = kept * expit(point[0]) * ((shares[level] - upper + lower) / probability).sum()
        return np.log(probability), np.r_[by_lapse, by_cut[np.argsort(order)], (by_lower - by_upper) @ design]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        rows, gradient = fit(point)
        return -rows.mean(), -gradient / len(rows)

    below = np.cumsum(shares)[:-1]
    start = np.r_[-3, np.log(below / (1 - below)), np.zeros(design.shape[1])]
    return fit(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 40}).x)[0]


def knob_follows_counter(
    knob: Float[np.ndarray, " rows"],
    counter: Float[np.ndarray, " rows"],
    others: Float[np.ndarray, "rows columns"],
    unit: Int[np.ndarray, " rows"],
    period: Int[np.ndarray, " rows"],
    by_period: bool,
) -> bool:
    """`others` are what else may move either. The counter may be on its own scale or, if positive, on the logarithm."""

    def usual(values: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [group_mean(values, group, group.max() + 1)[group] for group in (unit, period)[: 1 + by_period]]
        )

    values, level = np.unique(knob, return_inverse=True)
    discrete, ones = len(values) <= _FEW_LEVELS, np.ones(len(knob))
    curves, follows, leads = np.eye(len(values))[level] if discrete else np.vander(knob, 4), [], []
    for scaled, jacobian in [(counter, 0), *([(np.log(counter), -np.log(counter))] if counter.min() > 0 else [])]:
        common = np.column_stack([ones, usual(scaled), usual(knob), others])
        alone, given = (
            _probability(level, design) if discrete else _density(knob, design)
            for design in (common, np.column_stack([common, scaled]))
        )
        follows.append(jacobian + _density(scaled, common) + given)
        leads.append(jacobian + alone + _density(scaled, np.hstack([common, curves])))
    ratio = max(follows, key=np.sum) - max(leads, key=np.sum)
    # Rows may hang together by unit or by period, so the larger of the variances counts.
    variance = max(
        (np.bincount(group, ratio - ratio.mean()) ** 2).sum() for group in (unit, period, np.arange(len(unit)))
    )
    return bool(ratio.sum() > _CLEAR * np.sqrt(variance))
