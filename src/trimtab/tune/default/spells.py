"""Reduce a log to spells: one unit, one setting, at most one day. A day's rows are one experiment."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csc_array

from trimtab.parallel import side_by_side
from trimtab.tune.data.log import Log, Rows

DAY = 86_400
REWARD, SERVED, FIRST_GUARDRAIL = 0, 1, 2
# The hour or two between midnight and a nightly change say little, and would double the work.
_SLIVER = 0.15
_PARTS_AT_ONCE = 4


@dataclass(frozen=True)
class Spells:
    """Sorted by unit and time. The measures are the reward, its weight, and then each guardrail."""

    unit: Int[np.ndarray, " spells"]
    time: Float[np.ndarray, " spells"]  # the mean on the local clock
    length: Float[np.ndarray, " spells"]  # seconds
    settings: Float[np.ndarray, "spells knobs"]
    value: Float[np.ndarray, "spells measures"]  # weighted means; NaN where never measured
    weight: Float[np.ndarray, "spells measures"]  # a row's mean weight
    counters: Float[np.ndarray, "spells counters"]
    rhythm: Float[np.ndarray, "spells 4"]  # mean cosine and sine of the time of day, and of twice that
    swing: Float[
        np.ndarray, "spells 2"
    ]  # the reward's relative daily cosine and sine; NaN unless the spell spans a day

    def __len__(self) -> int:
        return len(self.unit)

    def starts_run(self) -> np.ndarray:
        """Whether each spell's setting differs from that of the unit's spell before."""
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


def group_totals(table: Float[np.ndarray, "units columns"], group: Int[np.ndarray, " units"]) -> np.ndarray:
    """Each unit's row, summed over its group."""
    sums = np.zeros((group.max() + 1, table.shape[1]))
    np.add.at(sums, group, table)
    return sums[group]


def _run_starts(unit: np.ndarray, settings: np.ndarray) -> np.ndarray:
    starts = np.ones(len(unit), bool)
    starts[1:] = (unit[1:] != unit[:-1]) | (settings[1:] != settings[:-1]).any(axis=1)
    return starts


def _sizes(starts: np.ndarray) -> np.ndarray:
    """For each row, the size of its stretch."""
    number = np.cumsum(starts) - 1
    return np.bincount(number)[number]


def _reduce(rows: Rows, period: int) -> Spells:
    day, new_run = rows.local_time // DAY, _run_starts(rows.unit, rows.settings)
    new_day = _run_starts(rows.unit, day[:, None])
    starts = new_run | new_day
    first, spell = np.flatnonzero(starts), np.cumsum(starts) - 1
    size = np.bincount(spell)

    def mean(values: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        return group_mean(values, spell, len(first), weight)

    ones = np.ones(len(rows))
    measures = [(rows.reward, rows.weight), (rows.weight, ones)]
    measures += zip(rows.guardrails.T, np.nan_to_num(rows.guardrail_weights.T), strict=True)
    value = np.column_stack([mean(values, weight) for values, weight in measures])
    phase = rhythm_at(rows.local_time + period / 2) * (period < DAY)
    rhythm = mean(phase)
    whole = (np.hypot(rhythm[:, 0], rhythm[:, 1]) < 0.15) & (size >= 4)
    level = mean(rows.reward)
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = np.clip((rows.reward - level[spell]) / np.abs(level[spell]), -3, 3)
    spells = Spells(
        unit=rows.unit[first],
        time=mean(rows.local_time.astype(float)),
        length=size * float(period),
        settings=rows.settings[first],
        value=value,
        weight=np.column_stack([mean(weight) for _, weight in measures]),
        counters=mean(rows.counters).astype(np.float32),
        rhythm=rhythm.astype(np.float32),
        swing=np.where(whole[:, None], 2 * mean(relative[:, None] * phase[:, :2]), np.nan),
    )
    kept = size >= _SLIVER * np.minimum(_sizes(new_run), _sizes(new_day))[first]
    return Spells(*(getattr(spells, field.name)[kept] for field in fields(Spells)))


def _joined(parts: list[Spells]) -> Spells:
    return Spells(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Spells)))


def _reduce_part(period: int, read: Callable[[], Rows]) -> Spells:
    return _joined([_reduce(rows, period) for rows in read().runs()])


def reduce_log(log: Log, executor: Executor | None = None) -> Spells:
    return _joined(side_by_side(partial(_reduce_part, log.period), log.parts, executor, _PARTS_AT_ONCE))
