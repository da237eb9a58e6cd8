"""From a part's rows as they were read to the rows that can teach something."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.io.zones import to_wall
from trimtab.screening import Fault, Screen
from trimtab.tune.data.history import History
from trimtab.tune.data.log import Rows
from trimtab.tune.data.moments import shown
from trimtab.tune.data.parts import UNIT
from trimtab.tune.data.rates import DAY
from trimtab.tune.data.screen import LogScreen
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.schema import Spec

_NIGHT = 4 * 3600  # at either end of a daily row: changes are made then because there is little traffic
_MISSED_ROWS = 3  # of a daily or slower log: a weekend or a late export is no silence


def wall_clock(time: np.ndarray, timezone: str) -> np.ndarray:
    """Seconds since 1970 on the clocks of `timezone`."""
    if timezone == "UTC":
        return time
    instants = pl.Series(time * 1_000_000).cast(pl.Datetime("us", "UTC"))
    return pl.select(to_wall(pl.lit(instants), timezone).dt.epoch("s")).to_series().to_numpy()


def _numbers(frame: pl.DataFrame, columns: list[pl.Expr], kind: type[pl.DataType] = pl.Float64) -> np.ndarray:
    """A column per expression, with NaN for what is missing."""
    if not columns:
        return np.empty((len(frame), 0), np.float32 if kind == pl.Float32 else float)
    chosen = frame.with_columns(each.cast(kind).alias(f"\0{index}") for index, each in enumerate(columns))
    return chosen[:, -len(columns) :].to_numpy(order="c", writable=True)


@dataclass
class RowSelector:
    """Takes the parts one by one, and counts the rows that it leaves out under the first reason that applies."""

    spec: Spec
    name: str
    units: list[str]
    period: int
    history: History | None
    schedule: History | None
    left_out: Counter[str] = field(default_factory=Counter)
    scheduled: int = 0

    def __post_init__(self) -> None:
        self.screen = LogScreen(self.spec, self.name, self.units)
        self.margin = _NIGHT * (self.period >= DAY - 3600)
        self.last_seen = np.full(len(self.units), -np.inf)  # each unit's latest reward, whatever `[rows]` picks
        self.guarded = np.zeros((len(self.units), len(self.spec.guardrails)), bool)  # has a value, or nothing to guard
        self.may_be_zero = [
            bool({*rail.inputs(name)} & {*self.spec.trusted}) for name, rail in self.spec.guardrails.items()
        ]
        self.has_values = np.zeros(len(self.spec.guardrails), bool)

    def __call__(self, frame: pl.DataFrame, time: np.ndarray) -> Rows:
        """The reward is NaN in the rows that only guards can use."""
        spec = self.spec
        unit, local = frame[UNIT].cast(pl.Int64).to_numpy(), wall_clock(time, spec.timezone)
        settings = self._settings(frame, unit, time + self.margin)
        kept, guarding = np.ones((2, len(frame)), bool)

        def drop(rows: np.ndarray, reason: str, for_guards: bool = True) -> None:
            if count := np.count_nonzero(rows & kept):
                self.left_out[reason] += int(count)
                kept[rows] = False
            guarding[rows & for_guards] = False

        if spec.rows.skip_days:
            drop(np.isin(local // DAY, [(day - date(1970, 1, 1)).days for day in spec.rows.skip_days]), "a skipped day")
        named = frame.with_columns(pl.Series(spec.unit_name, self.units).gather(unit)) if spec.rows.keep else frame
        for text in spec.rows.keep:
            holds = named.with_columns(Expression(text, condition=True).expr.fill_null(False).alias("\0keep"))["\0keep"]
            drop(~holds.to_numpy(), f"fails {quote(text)}")
        frame, faults = self.screen(frame, Screen(unit, time, settings), kept)
        values = _numbers(frame, [measure.values(name) for name, measure in spec.measures])
        weights = _numbers(frame, [pl.col(each.weight) if each.weight else pl.lit(1.0) for _, each in spec.measures])
        if spec.rows.hours is not None:
            drop(~np.isin(self._hours(local, "hours"), spec.rows.hours), "outside the chosen hours", False)
        if spec.rows.busy_hours:
            drop(~self._is_busy(frame, unit, local, kept), "outside the unit's busy hours", False)
        if self.history is not None:
            changed = self.history.changed_during(unit, time + self.margin, self.period - 2 * self.margin)
            drop(changed, "a setting changed during the row")
        unknown = np.isnan(settings)
        for knob in np.flatnonzero(unknown.any(axis=0)) if unknown.any() else []:
            unlisted = ", or none of its choices" if spec.space.unordered[knob] else ""
            drop(unknown[:, knob], f"{quote(spec.space.names[knob])} is missing{unlisted}")
        for name in sorted(faults.keys() & {*spec.reward.inputs(""), spec.reward.weight}):
            for fault in list(Fault)[1:]:
                drop(faults[name] == fault, f"{quote(name)} is {fault.reason}", False)
        drop(np.isnan(values[:, 0]), "no reward", False)
        drop(np.isnan(weights[:, 0]) | (weights[:, 0] == 0), "no weight, or a weight of zero", False)

        for index, (_, measure) in enumerate(spec.measures):
            self._refuse(kept & (weights[:, index] < 0), frame, time, measure.weight, "A weight cannot be negative")
        propensity = self._propensity(frame, unit, time + self.margin, settings)
        if spec.propensity:
            self._refuse(kept & (propensity <= 0), frame, time, spec.propensity, "A propensity must be above 0")
        known = (weights > 0) & ~np.isnan(values)
        self.last_seen[unit[known[:, 0]]] = time[known[:, 0]]
        telling = known[:, 1:] & ((values[:, 1:] != 0) | np.array(self.may_be_zero, bool))
        self.has_values |= (telling & guarding[:, None]).any(axis=0)
        for guarded, told in zip(self.guarded.T, (known | (weights == 0)).T[1:], strict=True):
            guarded[unit[told]] = True
        weights = np.where(weights > 0, weights, 0)
        rows = Rows(
            unit,
            time,
            local,
            settings,
            np.where(kept, values[:, 0], np.nan),
            weights[:, 0].copy(),
            _numbers(frame, [pl.col(name) for name in spec.counters], pl.Float32),
            np.where(known[:, 1:], values[:, 1:], np.nan),
            weights[:, 1:].copy(),
            propensity,
        )
        guarding &= kept | known[:, 1:].any(axis=1) | (bool(spec.reward.weight) & (rows.weight > 0))
        return rows if guarding.all() else rows.take(np.flatnonzero(guarding))

    def unobserved(self) -> dict[str, str]:
        """Why the log cannot vouch for some units, once it has seen every part."""
        spec = self.spec
        reasons: dict[str, str] = {}
        for name, has_values, guarded in zip(spec.guardrails, self.has_values, self.guarded.T, strict=True):
            if not has_values:
                raise InputError(
                    f"{self.name}: guardrail {quote(name)} has no value in any usable row, or only zeros, so nothing "
                    "could keep it from getting worse. Check it and its weight in the export, or remove it from the "
                    "spec. If the zeros are real, list its column in `trusted`."
                )
            reasons |= {self.units[unit]: f"the log has no {name} for it" for unit in np.flatnonzero(~guarded)}
        usual = max(DAY + self.period, _MISSED_ROWS * self.period)
        longest = spec.max_silent_days * DAY if spec.max_silent_days else usual
        for unit in np.flatnonzero(self.last_seen < self.last_seen.max() - longest):
            seen = self.last_seen[unit]
            silent = f"it has been silent since {shown(int(seen), spec)}" if np.isfinite(seen) else ""
            reasons[self.units[unit]] = silent or "it has no usable row in the log"
        return reasons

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
