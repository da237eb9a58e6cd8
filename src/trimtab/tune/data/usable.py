"""From a part's rows as they were read to the rows that can teach something."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.tune.data.history import History
from trimtab.tune.data.log import Rows
from trimtab.tune.data.parts import UNIT
from trimtab.tune.data.rates import DAY
from trimtab.tune.spec.expression import Formula
from trimtab.tune.spec.schema import Spec


def wall_clock(time: np.ndarray, timezone: str) -> np.ndarray:
    """Seconds since 1970 on the clocks of `timezone`."""
    if timezone == "UTC":
        return time
    instants = pl.Series(time * 1000).cast(pl.Datetime("ms", "UTC"))
    return instants.dt.convert_time_zone(timezone).dt.replace_time_zone(None).dt.epoch("s").to_numpy()


def _numbers(frame: pl.DataFrame, columns: list[pl.Expr], kind: type[pl.DataType] = pl.Float64) -> np.ndarray:
    """A column per expression, with NaN for what is missing."""
    if not columns:
        return np.empty((len(frame), 0), np.float32 if kind == pl.Float32 else float)
    chosen = frame.with_columns(each.cast(kind).alias(f"\0{index}") for index, each in enumerate(columns))
    return chosen[:, -len(columns) :].to_numpy(order="c", writable=True)


@dataclass
class Sieve:
    """Takes the parts one by one, and counts the rows that it leaves out under the first reason that applies."""

    spec: Spec
    name: str
    units: list[str]
    period: int
    history: History | None
    schedule: History | None
    left_out: Counter[str] = field(default_factory=Counter)
    scheduled: int = 0

    def __call__(self, frame: pl.DataFrame, time: np.ndarray) -> Rows:
        spec = self.spec
        unit, local = frame[UNIT].cast(pl.Int64).to_numpy(), wall_clock(time, spec.timezone)
        measures = [("", spec.reward), *spec.guardrails.items()]
        values = _numbers(frame, [measure.values(name) for name, measure in measures])
        weights = _numbers(frame, [pl.col(each.weight) if each.weight else pl.lit(1.0) for _, each in measures])
        settings = self._settings(frame, unit, time)

        kept = np.ones(len(frame), bool)

        def drop(rows: np.ndarray, reason: str) -> None:
            if count := np.count_nonzero(rows & kept):
                self.left_out[reason] += int(count)
                kept[rows] = False

        if spec.rows.skip_days:
            drop(np.isin(local // DAY, [(day - date(1970, 1, 1)).days for day in spec.rows.skip_days]), "a skipped day")
        if spec.rows.hours is not None:
            drop(~np.isin(self._hours(local, "hours"), spec.rows.hours), "outside the chosen hours")
        named = frame.with_columns(pl.Series(spec.unit_name, self.units).gather(unit)) if spec.rows.keep else frame
        for text in spec.rows.keep:
            holds = named.with_columns(Formula(text, condition=True).expr.fill_null(False).alias("\0keep"))["\0keep"]
            drop(~holds.to_numpy(), f"fails {quote(text)}")
        if spec.rows.busy_hours:
            drop(~self._is_busy(frame, unit, local, kept), "outside the unit's busy hours")
        if self.history is not None:
            drop(self.history.changed_during(unit, time, self.period), "a setting changed during the row")
        unknown = np.isnan(settings)
        for knob in np.flatnonzero(unknown.any(axis=0)) if unknown.any() else []:
            unlisted = ", or none of its choices" if spec.space.unordered[knob] else ""
            drop(unknown[:, knob], f"{quote(spec.space.names[knob])} is missing{unlisted}")
        drop(np.isnan(values[:, 0]), "no reward")
        drop(np.isnan(weights[:, 0]) | (weights[:, 0] == 0), "no weight, or a weight of zero")

        for index, (_, measure) in enumerate(measures):
            self._refuse(kept & (weights[:, index] < 0), frame, time, measure.weight, "A weight cannot be negative")
        propensity = self._propensity(frame, unit, time, settings)
        if spec.propensity:
            self._refuse(kept & (propensity <= 0), frame, time, spec.propensity, "A propensity must be above 0")
        unweighed = ~(weights[:, 1:] > 0)
        guardrails, guardrail_weights = (
            np.where(unweighed, np.nan, values[:, 1:]),
            np.where(unweighed, 0, weights[:, 1:]),
        )
        counters = _numbers(frame, [pl.col(name) for name in spec.counters], pl.Float32)
        reward, weight = values[:, 0].copy(), weights[:, 0].copy()
        rows = Rows(unit, time, local, settings, reward, weight, counters, guardrails, guardrail_weights, propensity)
        return rows if kept.all() else rows.take(np.flatnonzero(kept))

    def _settings(self, frame: pl.DataFrame, unit: np.ndarray, time: np.ndarray) -> np.ndarray:
        logged = self.spec.space.from_frame(frame)
        if self.history is None:
            return logged
        joined = self.history.at(unit, time)
        return np.where(np.isnan(joined), logged, joined)

    def _propensity(self, frame: pl.DataFrame, unit: np.ndarray, time: np.ndarray, settings: np.ndarray) -> np.ndarray:
        if self.spec.propensity:
            return frame[self.spec.propensity].to_numpy(writable=True)
        if self.schedule is None:
            return np.full(len(frame), np.nan)
        drawn = self.schedule.at(unit, time)
        chance = np.where(np.isclose(drawn[:, :-1], settings, rtol=1e-6).all(axis=1), drawn[:, -1], np.nan)
        self.scheduled += int(np.count_nonzero(chance > 0))
        return np.where(chance > 0, chance, np.nan)

    def _hours(self, local: np.ndarray, key: str) -> np.ndarray:
        if self.period >= DAY - 3600:
            raise InputError(f"{self.name}: its rows are whole days, so [rows] cannot pick {key}. Remove that key.")
        return local % DAY // 3600

    def _is_busy(self, frame: pl.DataFrame, unit: np.ndarray, local: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """By the unit's mean day. Picking each day's own peak would pick rows by what the knobs did to them."""
        traffic = frame[self.spec.rows.busy_by or self.spec.reward.weight or ""].to_numpy()
        slot = (unit - unit[0]) * 24 + self._hours(local, "busy_hours")
        known, size = kept & ~np.isnan(traffic), (unit[-1] - unit[0] + 1) * 24
        count = np.bincount(slot[known], minlength=size)
        mean = np.where(count > 0, np.bincount(slot[known], traffic[known], size) / np.maximum(count, 1), -np.inf)
        rank = np.argsort(-mean.reshape(-1, 24), axis=1, kind="stable").argsort(axis=1)
        return rank.ravel()[slot] < self.spec.rows.busy_hours

    def _refuse(self, wrong: np.ndarray, frame: pl.DataFrame, time: np.ndarray, column: str | None, why: str) -> None:
        if column and wrong.any():
            row = int(wrong.argmax())
            unit = self.units[frame[UNIT][row]]
            when = f"{datetime.fromtimestamp(time[row], UTC):%Y-%m-%d %H:%M} UTC"
            raise InputError(
                f"{self.name}: {quote(column)} is {frame[column][row]:g} for unit {quote(unit)} at {when}. "
                f"{why}: correct it, or leave such rows out with `keep` in [rows]."
            )
