"""Reduce a log to unit-days: one unit, one setting, at most one day. A day's rows are one experiment."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csc_array

from trimtab.parallel import side_by_side
from trimtab.tune.data.log import Rows
from trimtab.tune.models.dataset import Dataset

DAY = 86_400
# The hour or two between midnight and a nightly change say little, and would double the work.
_SLIVER = 0.15
_PARTS_AT_ONCE = 4
_GUARD_ROW = 1e-6
# A day's harmonics need a few rows that are spread round the clock, so that their mean phase is short.
_ROWS_FOR_HARMONICS, _BALANCED = 4, 0.15
_WILDEST_ROW = 3  # times its day's mean, so that one burst does not make a rhythm


@dataclass(frozen=True)
class UnitDays:
    """Sorted by unit and time. The measures are the reward, its weight, and then each guardrail."""

    unit: Int[np.ndarray, " days"]
    time: Float[np.ndarray, " days"]  # the mean on the local clock
    length: Float[np.ndarray, " days"]  # seconds
    settings: Float[np.ndarray, "days knobs"]
    value: Float[np.ndarray, "days measures"]  # weighted means; NaN where never measured
    weight: Float[np.ndarray, "days measures"]  # a row's mean weight
    counters: Float[np.ndarray, "days counters"]
    rhythm: Float[np.ndarray, "days 4"]  # mean cosine and sine of the time of day, and of twice that
    harmonics: Float[np.ndarray, "days 2"]  # the reward's relative daily cosine and sine; NaN unless it spans a day

    def __len__(self) -> int:
        return len(self.unit)

    @cached_property
    def setting_ids(self) -> Int[np.ndarray, " days"]:
        """Equal for equal settings."""
        rows = np.ascontiguousarray(self.settings + 0.0)
        return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]

    def starts_run(self) -> np.ndarray:
        """Whether each unit-day's setting differs from that of the unit's one before."""
        return _run_starts(self.unit, self.settings)


def rhythm_at(local_time: np.ndarray) -> Float[np.ndarray, "times 4"]:
    days = local_time / DAY
    angle = ((days - np.floor(days)) * (2 * np.pi)).astype(np.float32)
    return np.column_stack([np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)])


def group_mean(values: np.ndarray, group: np.ndarray, groups: int, weight: np.ndarray | None = None) -> np.ndarray:
    """Each group's mean of a vector or of each column, without the missing values. NaN for an empty group."""
    weight = np.ones(len(group)) if weight is None else weight
    members = csc_array((weight, group, np.arange(len(group) + 1)), (groups, len(group)), float)
    if (missing := np.isnan(values)).any():
        values, total = np.where(missing, 0, values), members @ ~missing
    else:
        total = (members @ np.ones(len(group))).reshape(groups, *[1] * (values.ndim - 1))
    return members @ values / np.where(total > 0, total, np.nan)


def _run_starts(unit: np.ndarray, settings: np.ndarray) -> np.ndarray:
    starts = np.ones(len(unit), bool)
    starts[1:] = (unit[1:] != unit[:-1]) | (settings[1:] != settings[:-1]).any(axis=1)
    return starts


def _sizes(starts: np.ndarray) -> np.ndarray:
    """For each row, the size of its stretch."""
    number = np.cumsum(starts) - 1
    return np.bincount(number)[number]


def _reduce(rows: Rows, period: int) -> UnitDays:
    day, new_run = rows.local_time // DAY, _run_starts(rows.unit, rows.settings)
    new_day = _run_starts(rows.unit, day[:, None])
    starts = new_run | new_day
    first, number = np.flatnonzero(starts), np.cumsum(starts) - 1
    size = np.bincount(number)

    def mean(values: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        return group_mean(values, number, len(first), weight)

    ones, rewarded = np.ones(len(rows)), ~np.isnan(rows.reward)
    # Rows that only guards use describe a unit-day only where it has no others.
    describing = np.where(rewarded, 1, _GUARD_ROW)
    measures = [(rows.reward, rows.weight * rewarded), (rows.weight, ones)]
    measures += zip(rows.guardrails.T, np.nan_to_num(rows.guardrail_weights.T), strict=True)
    value = np.column_stack([mean(values, weight) for values, weight in measures])
    phase = rhythm_at(rows.local_time + period / 2) * (period < DAY)
    rhythm = mean(phase, describing)
    whole = (np.hypot(rhythm[:, 0], rhythm[:, 1]) < _BALANCED) & (size >= _ROWS_FOR_HARMONICS)
    level = mean(rows.reward)
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = np.clip((rows.reward - level[number]) / np.abs(level[number]), -_WILDEST_ROW, _WILDEST_ROW)
    days = UnitDays(
        unit=rows.unit[first],
        time=mean(rows.local_time.astype(float)),
        length=size * float(period),
        settings=rows.settings[first],
        value=value,
        weight=np.column_stack([mean(weight) for _, weight in measures]),
        counters=mean(rows.counters, describing).astype(np.float32),
        rhythm=rhythm.astype(np.float32),
        harmonics=np.where(whole[:, None], 2 * mean(relative[:, None] * phase[:, :2]), np.nan),
    )
    kept = size >= _SLIVER * np.minimum(_sizes(new_run), _sizes(new_day))[first]
    return UnitDays(*(getattr(days, field.name)[kept] for field in fields(UnitDays)))


def _joined(parts: list[UnitDays]) -> UnitDays:
    return UnitDays(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(UnitDays)))


def _reduce_part(period: int, read: Callable[[], Rows]) -> UnitDays:
    return _joined([_reduce(rows, period) for rows in read().runs()])


def unit_days(data: Dataset) -> UnitDays:
    return _joined(
        side_by_side(partial(_reduce_part, data.log.period), data.log.every_hour().parts, data.executor, _PARTS_AT_ONCE)
    )
