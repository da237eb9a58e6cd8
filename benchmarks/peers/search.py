"""Search near the logged settings. A model is a function of unit numbers and settings that gives the reward."""

import numpy as np

from benchmarks.peers.periods import means


def with_levels(data, effect, scale=1.0):
    """A model from an effect of settings: each unit's level is what its own rows leave over."""
    scale = np.broadcast_to(scale, data.units)
    level = means(data.outcome - scale[data.unit] * effect(data.unit, data.setting), data.unit, data.units)
    return lambda unit, setting: data.reward(level[unit] + scale[unit] * effect(unit, setting))


def worth(data, model, unit, setting):
    """A unit's weighted reward, and what its setting does to its neighbours'. More is better."""
    total = data.weight[unit] * model(unit, setting)
    if data.spill is not None:
        total = total + data.exposure[unit] * (data.quadratic(setting) @ data.spill)
    return data.sign * total


def claimed_gain(data, model, plan, units=None):
    units = np.arange(data.units) if units is None else units
    now = data.current[units]
    change = worth(data, model, units, plan) - worth(data, model, units, now)
    return float(change.sum() / abs(data.weight[units] @ model(units, now)))


def bounds(data, radius):
    """Within `radius` of a unit's usual spread from its mean setting, inside the fleet's log, and within the spec."""
    seen_low, seen_high = (np.quantile(data.setting, q, axis=0, method="nearest") for q in (0.002, 0.998))
    low = np.maximum(np.rint(data.habit - radius * data.spread), seen_low)
    high = np.minimum(np.rint(data.habit + radius * data.spread), seen_high)
    low, high = np.where(data.unordered, 0, low), np.where(data.unordered, data.top, high)
    return np.clip(low, data.low, data.high).astype(int), np.clip(high, data.low, data.high).astype(int)


def search(data, model, radius, units=None, sweeps=2):
    """Every profile or combination where they are few, and otherwise one knob at a time."""
    units = np.arange(data.units) if units is None else units
    low, high = (bound[units] for bound in bounds(data, radius))
    if data.profiles is not None:
        low, high, grid = data.low[units], data.high[units], data.profiles
    else:
        grid = np.array(list(np.ndindex(*data.top + 1))) if np.prod(data.top + 1.0) <= 1000 else None
    if grid is not None:
        unit, option = np.nonzero(((low[:, None] <= grid) & (grid <= high[:, None])).all(axis=2))
        plan = grid[_best(unit, option, worth(data, model, units[unit], grid[option]), (len(units), len(grid)))]
    else:
        plan = np.clip(np.rint(data.habit[units]).astype(int), low, high)
        for knob in [*range(len(data.top))] * sweeps:
            levels = np.arange(data.top[knob] + 1)
            unit, option = np.nonzero((low[:, [knob]] <= levels) & (levels <= high[:, [knob]]))
            tried = plan[unit]
            tried[:, knob] = option
            # Among equals, the value nearest to the unit's habit.
            value = worth(data, model, units[unit], tried) - 1e-9 * np.abs(option - data.habit[units[unit], knob])
            plan[:, knob] = _best(unit, option, value, (len(units), len(levels)))
    return kept_unless_better(data, model, plan, units)


def kept_unless_better(data, model, plan, units):
    now = data.current[units]
    legal = ((data.low[units] <= plan) & (plan <= data.high[units])).all(axis=1)
    better = worth(data, model, units, plan) > worth(data, model, units, now)
    return np.where((legal & better)[:, None], plan, now)


def _best(unit, option, value, shape):
    table = np.full(shape, -np.inf)
    table[unit, option] = value
    return table.argmax(axis=1)


def halves(data):
    """The rows of two random halves of the units."""
    side = (np.random.default_rng(0).permutation(data.units) % 2)[data.unit]
    return np.flatnonzero(side == 0), np.flatnonzero(side == 1)


def choose_radius(data, fit, radii):
    """Each half's model makes a plan and the other's judges it. `fit` makes a model from some rows."""
    if data.profiles is not None:
        return radii[-1]
    models = [fit(rows) for rows in halves(data)]
    units = np.random.default_rng(1).permutation(data.units)[:100]
    return max(
        radii,
        key=lambda radius: sum(
            claimed_gain(data, judge, search(data, chooser, radius, units, sweeps=1), units)
            for chooser, judge in (models, models[::-1])
        ),
    )


def folds(data, count=5):
    """A fold for each row, dealt round within each unit. A unit's only row is in none, and always trains."""
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(data.unit)), data.unit))
    fold = np.empty(len(order), int)
    fold[order] = np.arange(len(order)) % count
    return np.where(np.bincount(data.unit)[data.unit] > 1, fold, -1)
