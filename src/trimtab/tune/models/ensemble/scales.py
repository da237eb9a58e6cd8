"""Facts, counters, time and outcomes on the scales that the networks learn on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.tune.data.log import Rows
from trimtab.tune.spec.schema import Spec

DAY = 86_400
_MOST_CATEGORIES = 32
_KNOTS = 33

Ranks = tuple[list[float], list[float]]


def _learn_ranks(values: np.ndarray) -> Ranks:
    """Quantiles and where they go. Ranks have a spread of about 1 however heavy the column's tails are."""
    values = values[np.isfinite(values)]
    if not len(values):
        return [0.0], [0.0]
    knots, tie = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"), return_inverse=True)
    ranks = np.bincount(tie, np.linspace(-1, 1, _KNOTS)) / np.bincount(tie)
    return knots.tolist(), (np.sqrt(3) * ranks).round(9).tolist()


def _ranked(values: np.ndarray, ranks: Ranks) -> np.ndarray:
    return np.where(np.isnan(values), 0, np.interp(values, *ranks))


def _clock(local_time: Int[np.ndarray, "*rows"]) -> Float[np.ndarray, "*rows clock"]:
    angle = (local_time % DAY * (2 * np.pi / DAY)).astype(np.float32)
    # Day 0 of 1970 was a Thursday.
    weekend = (local_time // DAY + 3) % 7 >= 5
    return np.stack([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle), weekend], axis=-1)


@dataclass(frozen=True)
class InputScales:
    """Its fields are JSON values."""

    numbers: dict[str, Ranks]
    categories: dict[str, list[str]]
    counter_ranks: list[Ranks]
    clock_varied: list[bool]  # a network has learned nothing about a part of the clock that never varied
    sign: int
    logarithm: bool
    centre: list[float]  # of the reward, then of each guardrail
    spread: list[float]

    @classmethod
    def learn(cls, rows: Rows, facts: pl.DataFrame, spec: Spec) -> InputScales:
        numbers, categories = {}, {}
        for column in facts.select(spec.static):
            if column.dtype == pl.String:
                counts = column.drop_nulls().rename("value").value_counts()
                common = counts.sort("count", "value", descending=[True, False]).head(_MOST_CATEGORIES)
                categories[column.name] = common["value"].to_list()
            else:
                numbers[column.name] = _learn_ranks(column.to_numpy())
        logarithm = spec.method.log_reward and bool((rows.reward > 0).all())
        outcomes = [np.log(rows.reward) if logarithm else rows.reward, *rows.guardrails.T]
        known = [values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1) for values in outcomes]
        return cls(
            numbers,
            categories,
            [_learn_ranks(values) for values in rows.counters.T],
            (np.ptp(_clock(np.unique(rows.local_time)), axis=0) > 1e-3).tolist(),
            spec.reward.sign,
            logarithm,
            [float(values.mean()) for values in known],
            [float(values.std()) if np.ptp(values) else 0.0 for values in known],
        )

    def clock(self, local_time: Int[np.ndarray, "*rows"]) -> Float[np.ndarray, "*rows clock"]:
        return _clock(local_time) * np.array(self.clock_varied, np.float32)

    def static(self, facts: pl.DataFrame, units: Sequence[str]) -> Float[np.ndarray, "units static"]:
        """A missing number is the median. A missing, rare or new category is none of the known ones."""
        columns = [_ranked(_numbers(facts[name], units), ranks) for name, ranks in self.numbers.items()]
        for name, known in self.categories.items():
            columns += [_is(facts[name], value).fill_null(False).to_numpy() for value in known]
        return np.stack(columns or [np.zeros(len(units))], axis=1, dtype=np.float32)

    def knows(self, column: pl.Series) -> pl.Series:
        """Whether each unit's category is one that the network has an input for."""
        known = pl.repeat(False, len(column), eager=True)
        for value in self.categories[column.name]:
            known |= _is(column, value).fill_null(False)
        return known

    def counters(self, values: Float[np.ndarray, "rows counters"]) -> Float[np.ndarray, "rows+1 counters+1"]:
        """With a column for the share that is missing, and a last row that stands for "before the unit's first"."""
        scaled = np.zeros((len(values) + 1, values.shape[1] + 1), np.float32)
        for index, ranks in enumerate(self.counter_ranks):
            scaled[:-1, index] = _ranked(values[:, index], ranks)
        scaled[:, -1] = np.append(np.isnan(values).sum(axis=1) / max(values.shape[1], 1), 1)
        return scaled

    def outcomes(self, rows: Rows) -> Float[np.ndarray, "rows outcomes"]:
        """The reward, with more being better, and then the guardrails, which may be NaN."""
        values = np.column_stack([np.log(rows.reward) if self.logarithm else rows.reward, rows.guardrails])
        scaled = (values - self.centre) / np.where(np.array(self.spread) > 0, self.spread, 1)
        scaled[:, 0] *= self.sign
        return scaled.astype(np.float32)

    def reward(self, scaled: np.ndarray) -> np.ndarray:
        values = self.centre[0] + self.sign * self.spread[0] * scaled.astype(float)
        return np.exp(np.clip(values, -200, 200)) if self.logarithm else values

    def guardrails(self, scaled: Float[np.ndarray, "*rows guardrails"]) -> Float[np.ndarray, "*rows guardrails"]:
        return np.array(self.centre[1:]) + np.array(self.spread[1:]) * scaled


def _numbers(column: pl.Series, units: Sequence[str]) -> np.ndarray:
    numbers = column.cast(pl.Float64, strict=False)
    for row in (numbers.is_null() & column.is_not_null()).arg_true().head(1):
        raise InputError(
            f"Unit '{units[row]}' has '{column[row]}' for '{column.name}', which held numbers when the model was "
            "fitted. Correct the value, or fit again."
        )
    return numbers.to_numpy()


def _is(column: pl.Series, value: str) -> pl.Series:
    """A column of categories reads as numbers in a log that lacks the ones with letters."""
    if column.dtype == pl.String:
        return column == value
    return column == pl.Series([value]).cast(pl.Float64, strict=False)
