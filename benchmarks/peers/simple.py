"""Two plans that need no machine learning."""

import numpy as np

from benchmarks.peers.periods import centred, means, ridge
from benchmarks.peers.search import bounds, folds, kept_unless_better, with_levels, worth


def _pooled_model(data):
    """One effect for every unit: parabolas, with products or not, a flag per level, or one per whole setting."""

    def per_level(setting):
        flags = [setting[:, [knob]] == np.arange(top + 1) for knob, top in enumerate(data.top)]
        return np.hstack([*flags, 3 * data.quadratic(setting)])

    seen, number = np.unique(data.setting, axis=0, return_inverse=True)

    def per_setting(setting):
        same = np.all([setting[:, [knob]] == seen[:, knob] for knob in range(seen.shape[1])], axis=0)
        return np.hstack([same, per_level(setting)])

    def loss(option):
        terms, penalty = centred(option[0](data.setting), data.unit), option[1]
        errors = [terms[held] @ ridge(terms[~held], target[~held], penalty) - target[held] for held in parts]
        return np.sum(np.concatenate(errors) ** 2)

    target, parts = centred(data.outcome, data.unit), [folds(data) == number for number in range(5)]
    forms = [data.quadratic, lambda setting: data.quadratic(setting, pairs=True), per_level]
    forms += [per_setting] * (len(seen) <= min(500, len(number) / 3))
    featurise, penalty = min(((form, penalty) for form in forms for penalty in (0.3, 3, 30)), key=loss)
    slopes = ridge(centred(featurise(data.setting), data.unit), target, penalty)

    def effect(_, setting):
        distinct, which = np.unique(setting, axis=0, return_inverse=True)
        return (featurise(distinct) @ slopes)[which]

    return with_levels(data, effect)


def best_for_all(data):
    """The best single setting inside the log's range. Each unit goes as far towards it as max_change lets it."""
    model, units = _pooled_model(data), np.arange(data.units)
    sample = np.random.default_rng(0).permutation(units)[:200]

    def best_of(options):
        tried = np.clip(options[:, None], data.low[sample], data.high[sample]).reshape(-1, options.shape[1])
        return options[
            worth(data, model, np.tile(sample, len(options)), tried).reshape(len(options), -1).sum(1).argmax()
        ]

    if data.profiles is not None:
        setting = best_of(data.profiles)
    else:
        low, high = bounds(data, data.top)
        setting = np.rint(data.habit.mean(axis=0)).astype(int)
        for knob in [*range(len(data.top))] * 3:
            levels = np.arange(low[:, knob].min(), high[:, knob].max() + 1)
            setting = best_of(np.where(np.arange(len(setting)) == knob, levels[:, None], setting))
    return np.clip(setting, data.low, data.high), model, {"levels": setting.tolist()}


def best_logged(data):
    """Each unit's own best setting, with repeats averaged, as far as max_change lets it go."""
    tried, which = np.unique(np.column_stack([data.unit, data.setting]), axis=0, return_inverse=True)
    outcome = means(data.outcome, which, len(tried))
    order = np.lexsort((data.sign * outcome, tried[:, 0]))
    best, best_outcome, now = data.current.copy(), np.zeros(data.units), np.zeros(data.units)
    best[tried[order, 0]], best_outcome[tried[order, 0]] = tried[order, 1:], outcome[order]
    now[data.unit] = outcome[which]

    def model(unit, setting):
        return data.reward(np.where((setting == data.current[unit]).all(axis=1), now[unit], best_outcome[unit]))

    return kept_unless_better(data, model, np.clip(best, data.low, data.high), np.arange(data.units)), model, {}
