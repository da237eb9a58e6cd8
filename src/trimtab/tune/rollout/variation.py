"""What a log can teach, from the way that its settings vary within units."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.data.log import Rows
from trimtab.tune.data.rates import DAY
from trimtab.tune.spec.knobs import Knobs

_DETECT = 2.8  # standard errors between no effect and one that is found four times in five
_MANY_UNITS = 20  # enough to estimate day effects, and errors clustered by unit


@dataclass(frozen=True)
class Blocks:
    """One row for each day, or part of a day, on which a unit held a setting."""

    unit: Int[np.ndarray, " blocks"]
    day: Int[np.ndarray, " blocks"]
    settings: Float[np.ndarray, "blocks knobs"]
    reward: Float[np.ndarray, " blocks"]  # relative to the unit's mean
    rows: Int[np.ndarray, " blocks"]

    @classmethod
    def of(cls, rows: Rows) -> Blocks:
        day = rows.local_time // DAY
        moved = (rows.settings[1:] != rows.settings[:-1]).any(axis=1)
        starts = np.flatnonzero(np.append(True, moved | (np.diff(rows.unit) != 0) | (np.diff(day) != 0)))
        scale = np.abs(rows.reward) - within(np.abs(rows.reward), rows.unit)
        relative = within(rows.reward, rows.unit) / np.where(scale > 0, scale, 1)
        if rows.unit[-1] - rows.unit[0] >= _MANY_UNITS:  # or a block of night hours would look like an effect
            relative = within(relative, rows.local_time % DAY // 3600)
        count = np.diff(starts, append=len(rows))
        return cls(
            rows.unit[starts], day[starts], rows.settings[starts], np.add.reduceat(relative, starts) / count, count
        )

    @classmethod
    def join(cls, parts: list[Blocks]) -> Blocks:
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


@dataclass(frozen=True)
class Variation:
    moved_units: Int[np.ndarray, " knobs"]
    changes: Int[np.ndarray, " knobs"]
    values: Int[np.ndarray, " knobs"]
    spread: Float[np.ndarray, " knobs"]  # within the units that moved it, as a part of the knob's range
    by_calendar: Float[np.ndarray, " knobs"]  # the part of its variance that the date alone explains
    together: Float[np.ndarray, "knobs knobs"]  # correlation within units
    detectable: Float[np.ndarray, " knobs"]  # the gain from a typical move of that knob; NaN where none is


def within(values: np.ndarray, group: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """`values` less the mean of their group."""
    if values.ndim == 2:
        return np.column_stack([within(column, group, weight) for column in values.T]) if values.size else values
    total = np.bincount(group, values if weight is None else values * weight)
    return values - total[group] / np.bincount(group, weight)[group]


def correlation(first: Float[np.ndarray, "rows a"], second: Float[np.ndarray, "rows b"]) -> Float[np.ndarray, "a b"]:
    """Of centred columns. It is 0 for one that does not vary."""
    sizes = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return first.T @ second / np.where(sizes > 0, sizes, np.inf)


def measure_variation(blocks: Blocks, space: Knobs) -> Variation:
    same_unit = np.diff(blocks.unit) == 0
    change = (blocks.settings[1:] != blocks.settings[:-1]) & same_unit[:, None]
    moved = np.column_stack([np.bincount(blocks.unit[1:], each, blocks.unit[-1] + 1) > 0 for each in change.T])
    scaled = (blocks.settings - space.low) / np.where(space.high > space.low, space.high - space.low, 1)
    for knob in np.flatnonzero(space.unordered):  # the commonest choice against the rest
        scaled[:, knob] = blocks.settings[:, knob] == np.bincount(blocks.settings[:, knob].astype(int)).argmax()
    weight, day = blocks.rows.astype(float), blocks.day - blocks.day.min()
    root = np.sqrt(weight)[:, None]
    own = within(scaled, blocks.unit, weight) * moved[blocks.unit]
    variance = weight @ own**2
    spread = np.sqrt(variance / np.maximum(weight @ moved[blocks.unit], 1))

    clean, many = np.column_stack([own, blocks.reward]), len(np.unique(blocks.unit)) >= _MANY_UNITS
    for _ in range(3 * many):
        clean = within(within(clean, day, weight), blocks.unit, weight)
    by_calendar = np.clip(1 - (weight @ clean[:, :-1] ** 2) / np.where(variance > 0, variance, 1), 0, 1) * (
        variance > 0
    )
    segment = np.append(0, np.cumsum(change.any(axis=1) | ~same_unit))
    errors = _errors(
        clean[:, :-1] * root * (by_calendar < 0.999), clean[:, -1] * root[:, 0], blocks.unit, segment, many
    )
    return Variation(
        moved_units=moved.sum(axis=0),
        changes=change.sum(axis=0),
        values=np.array([len(np.unique(column)) for column in blocks.settings.T]),
        spread=spread,
        by_calendar=by_calendar,
        together=correlation(own * root, own * root),
        detectable=_DETECT * errors * 2 * spread,
    )


def _errors(knobs: np.ndarray, reward: np.ndarray, unit: np.ndarray, segment: np.ndarray, many: bool) -> np.ndarray:
    """Standard errors of straight-line effects, clustered by unit or, where units are few, by setting held."""
    gram = knobs.T @ knobs
    inverse = np.linalg.pinv(gram, 1e-9, hermitian=True)
    residual = reward - knobs @ (inverse @ (knobs.T @ reward))
    freedom = len(reward) - len(np.unique(unit)) - np.linalg.matrix_rank(gram)
    if freedom < 2 or np.abs(reward).max() < 1e-9:
        return np.full(len(gram), np.nan)
    pull = (knobs @ inverse) * residual[:, None]
    robust = np.array([np.square(np.bincount(unit if many else segment, column)).sum() for column in pull.T])
    plain = np.diag(inverse) * (residual @ residual) / freedom
    told_apart = np.diag(inverse @ gram) > 0.99
    return np.where(told_apart, np.sqrt(np.maximum(robust, plain)), np.nan)
