"""EconML's LinearDML on quadratic features of the knobs, within units. Its effect modifiers are cross-validated."""

import warnings

import numpy as np
from econml.dml import LinearDML
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.peers.periods import centred, means
from benchmarks.peers.search import choose_radius, search, with_levels

MOST_COEFFICIENTS = 900
# Both halves share a parabola's wrong form, so they would agree on a wider search than pays.
RADII = (1, 2, 3)


class _UnscoredDML(LinearDML):
    """EconML scores each fit with rows × treatments² × modifiers numbers: 20 GB at 2,945 cells, and unused here."""

    def _gen_ortho_learner_model_final(self):
        final = super()._gen_ortho_learner_model_final()
        final.score = lambda *_, **__: None
        return final


def _components(columns, count=None):
    """Standardised principal components."""
    standard = (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-12)
    left, sizes, _ = np.linalg.svd(standard, full_matrices=False)
    return left[:, sizes > 1e-6 * max(sizes[0], 1)][:, :count] * np.sqrt(len(columns))


def _modifiers(data, level):
    ranks = rankdata(data.context, axis=0)
    options = {"none": np.empty((data.units, 0)), "facts": _components(data.context), "ranks": _components(ranks)}
    options |= {f"{count} components": _components(ranks, count) for count in (1, 2, 4, 6, 9)}
    options["ranks and level"] = _components(np.column_stack([ranks, level]))
    options["ranks and habit"] = _components(np.hstack([ranks, data.habit]))
    for degree, count in ((2, 4), (3, 3)):
        if (first := _components(ranks, count)).size:
            options[f"degree {degree}"] = _components(PolynomialFeatures(degree).fit_transform(first))
    return options


def _loss(data, treatments, modifiers, scale):
    """Held-out error over five folds of units, by the least squares that LinearDML's last stage solves."""
    design = np.column_stack([np.ones(data.units), modifiers])[data.unit, :, None] * treatments[:, None]
    design, scale = design.reshape(len(design), -1), scale[data.unit]
    target = centred(data.outcome, data.unit) / scale
    fold = np.random.default_rng(0).permutation(data.units)[data.unit] % 5
    parts = [(design[fold == number], target[fold == number], scale[fold == number]) for number in range(5)]
    grams, moments = [x.T @ x for x, _, _ in parts], [x.T @ y for x, y, _ in parts]
    all_grams, all_moments = sum(grams) + 1e-6 * np.eye(design.shape[1]), sum(moments)
    return sum(
        np.sum(((x @ np.linalg.solve(all_grams - gram, all_moments - moment) - y) * size) ** 2)
        for (x, y, size), gram, moment in zip(parts, grams, moments, strict=True)
    )


def _treatments(data, pairs):
    """Features of a setting, turned so that none is a combination of the others in this log."""
    terms = centred(data.quadratic(data.setting, pairs), data.unit)
    sizes, directions = np.linalg.eigh(terms.T @ terms)
    turn = directions[:, sizes > 1e-10 * sizes[-1]]
    return terms @ turn, lambda setting: data.quadratic(setting, pairs) @ turn


def plan(data):
    level = means(data.outcome, data.unit, data.units)
    options, features = _modifiers(data, level), {pairs: _treatments(data, pairs) for pairs in (False, True)}
    scales = {"absolute": np.ones(data.units)}
    if not data.in_logs:
        scales["relative"] = np.maximum(np.abs(level), 0.05 * np.abs(level).mean())
    room = min((len(data.unit) - data.units) / 3, MOST_COEFFICIENTS)
    losses = {
        (pairs, name, scaling): _loss(data, terms, modifiers, scale)
        for pairs, (terms, _) in features.items()
        for name, modifiers in options.items()
        for scaling, scale in scales.items()
        if terms.shape[1] * (modifiers.shape[1] + 1) <= room or (name, pairs) == ("none", False)
    }
    pairs, name, scaling = min(losses, key=losses.get)
    (terms, featurise), modifiers, scale = features[pairs], options[name], scales[scaling]
    target = centred(data.outcome, data.unit) / scale[data.unit]

    def fit(rows):
        unit, varies = data.unit[rows], bool(modifiers.size)
        estimator = _UnscoredDML(model_y=LinearRegression(), model_t=LinearRegression(), cv=3, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            given = {"X": modifiers[unit]} if varies else {"W": data.habit[unit]}
            estimator.fit(target[rows], terms[rows], groups=unit, inference=None, **given)
        batches = np.array_split(modifiers, data.units // 100 + 1) if varies else [None]
        slopes = np.vstack([estimator.const_marginal_effect(batch).reshape(-1, terms.shape[1]) for batch in batches])
        slopes = np.broadcast_to(slopes, (data.units, terms.shape[1]))
        return with_levels(data, lambda unit, setting: (featurise(setting) * slopes[unit]).sum(axis=1), scale)

    model, radius = fit(np.arange(len(data.unit))), choose_radius(data, fit, RADII)
    choices = {"pairs": pairs, "varies with": name, "effects": scaling, "radius": radius}
    return search(data, model, radius), model, choices
