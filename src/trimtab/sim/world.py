"""A simulated fleet with its past: it writes the log, runs on for more days, and scores any plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import tomli_w
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_folder
from trimtab.sim.truth import Hourly, Hours, Outcome, Settings, Truth

START = datetime(2026, 3, 2, tzinfo=UTC)

PlanLike = pl.DataFrame | Settings


class Day(NamedTuple):
    settings: dict[int, Settings]  # by the hour of the day from which they ran, the first being 0
    seed: int


class Files(NamedTuple):
    logs: list[Path]
    spec: Path


@dataclass(frozen=True)
class Score:
    """A plan's true effect. Each figure is a relative change from keeping the current settings."""

    gain: float  # in the weighted mean reward, each side weighted by what it serves
    gain_at_old_weights: float  # the same with both sides weighted as before the change
    unit_gains: Float[np.ndarray, " units"]
    guardrail: float  # positive is worse, and 0 where there is none
    served: float  # in the total weight

    def hurt(self, margin: float = 0.01) -> float:
        """The part of the units made worse by more than `margin`."""
        return float((self.unit_gains < -margin).mean())


@dataclass(frozen=True)
class World:
    truth: Truth
    days: tuple[Day, ...]
    daily: bool = False  # the log has a row a day, of the hours' means

    @classmethod
    def from_history(cls, truth: Truth, history: Sequence[Settings], seed: int) -> World:
        return cls(truth, tuple(Day({0: settings}, seed) for settings in history))

    @property
    def units(self) -> pl.Series:
        return self.truth.facts.to_series(0)

    @property
    def end(self) -> datetime:
        return START + timedelta(days=len(self.days))

    @property
    def current(self) -> pl.DataFrame:
        """The settings of the log's last hour, in the form of a plan."""
        return self._frame(self._last)

    @cached_property
    def log(self) -> pl.DataFrame:
        return pl.concat(self.daily_logs())

    @property
    def spec(self) -> dict[str, Any]:
        """The spec without its neighbours, which are a file: `write` adds them."""
        unit, *static = self.truth.facts.columns
        knobs = {knob.name: knob.spec() for knob in self.truth.knobs}
        return {"unit": unit, "time": "time", "static": static} | self.truth.spec() | {"knobs": knobs}

    def daily_logs(self, first: int = 0) -> Iterator[pl.DataFrame]:
        """The log from day `first` on, a day at a time, each sorted by unit and time."""
        rows = self.truth.facts[np.repeat(np.arange(len(self.units)), 24)]
        for number, day in enumerate(self.days[first:], first):
            hours = 24 * number + np.arange(24)
            spans = np.split(hours, list(day.settings)[1:])
            held = list(day.settings.values())
            outcome = _joined([self.truth.expect(*pair) for pair in zip(held, spans, strict=True)])
            measured = self.truth.measure(outcome, np.random.default_rng([day.seed, number, 1]))
            running = np.repeat(np.arange(len(held)), [len(span) for span in spans])
            by_knob = np.stack(held, axis=2).transpose(1, 0, 2)
            stamps = np.tile(int(START.timestamp()) + 3600 * hours, len(self.units)) * 1_000_000
            hourly = rows.select(
                pl.Series("time", stamps).cast(pl.Datetime("us", "UTC")),
                pl.all(),
                *self._knob_columns([values[:, running].ravel() for values in by_knob]),
                *(pl.Series(name, values.ravel()) for name, values in measured.items()),
            )
            if self.daily:
                means = {name: values.mean(axis=1).round(5) for name, values in measured.items()}
                yield hourly.gather_every(24).with_columns(**means)
            else:
                yield hourly

    def write(self, folder: Path | str, parquet: bool = False) -> Files:
        """Write spec.toml, any neighbours.csv, and log.csv or, as Parquet, a file a day with little memory."""
        with new_folder(folder, "simulation") as staged:
            logs = self._write_files(staged, parquet)
        return Files([Path(folder) / log.name for log in logs], Path(folder) / "spec.toml")

    def _write_files(self, folder: Path, parquet: bool) -> list[Path]:
        if parquet:
            logs = [folder / f"log-{START + timedelta(days=day):%Y-%m-%d}.parquet" for day in range(len(self.days))]
            for path, frame in zip(logs, self.daily_logs(), strict=True):
                frame.write_parquet(path, row_group_size=24 * 2000, compression="lz4")
        else:
            logs = [folder / "log.csv"]
            self.log.write_csv(logs[0], datetime_format="%Y-%m-%d %H:%M")
        spec = self.spec
        if (neighbours := self.truth.neighbours()) is not None:
            neighbours.write_csv(folder / "neighbours.csv")
            spec["neighbours"] = "neighbours.csv"
        (folder / "spec.toml").write_text(tomli_w.dumps(spec), encoding="utf-8")
        return logs

    def run(self, plan: PlanLike | None = None, days: int = 1, seed: int | None = None) -> World:
        """This world some days later, having run a plan. Another `seed` draws other noise.

        A frame with a `time` column is a schedule: each row holds from its time, rounded up to the hour, until
        the unit's next row. Units and knobs that are left out keep their settings.
        """
        changes = {0: plan}
        if isinstance(plan, pl.DataFrame) and "time" in plan.columns:
            changes = {0: None} | self._by_hour(plan)
        settings, added = self._last, []
        for day in range(days):
            held = {}
            for hour in range(24):
                if (change := changes.get(24 * day + hour)) is not None:
                    settings = self._settings(change, settings)
                if hour == 0 or change is not None:
                    held[hour] = settings
            added.append(Day(held, self.days[-1].seed if seed is None else seed))
        return replace(self, days=(*self.days, *added))

    def mean_reward(self, plan: PlanLike | None = None, hours: Sequence[int] = range(24)) -> float:
        """The true weighted mean reward of a plan, or of the current settings, in hours after the log's end."""
        settings = self._last if plan is None else self._settings(plan, self._last)
        outcome = self.truth.expect(settings, self._hours(hours))
        return _mean(outcome.reward, outcome.weight)

    def score(self, plan: PlanLike, hours: Sequence[int] = range(24)) -> Score:
        """What a plan truly does, over hours counted from the log's end."""
        before = self.truth.expect(self._last, self._hours(hours))
        after = self.truth.expect(self._settings(plan, self._last), self._hours(hours))
        base = _mean(before.reward, before.weight)
        guardrail = 0.0
        if before.guardrail is not None and after.guardrail is not None:
            guardrail = _mean(after.guardrail, after.weight) / _mean(before.guardrail, before.weight) - 1
        weight = before.weight.astype(float) + 1e-12
        return Score(
            gain=_mean(after.reward, after.weight) / base - 1,
            gain_at_old_weights=_mean(after.reward, before.weight) / base - 1,
            unit_gains=(after.reward * weight).sum(axis=1) / (before.reward * weight).sum(axis=1) - 1,
            guardrail=guardrail,
            served=float(after.weight.sum(dtype=float) / before.weight.sum(dtype=float) - 1),
        )

    def best_plan(
        self, hours: Sequence[int] = range(24), low: PlanLike | None = None, high: PlanLike | None = None
    ) -> pl.DataFrame:
        """The best plan known within the spec's limits and guardrail, and within `low` and `high` if given."""
        knobs = self.truth.knobs
        reach = np.array([np.inf if knob.max_change is None else knob.max_change for knob in knobs])
        lowest = np.maximum(self._last - reach, [knob.levels[0] for knob in knobs])
        highest = np.minimum(self._last + reach, [knob.levels[-1] for knob in knobs])
        # Keeping a setting is always allowed, whatever the bounds.
        if low is not None:
            lowest = np.clip(self._settings(low, lowest), lowest, self._last)
        if high is not None:
            highest = np.clip(self._settings(high, highest), self._last, highest)
        return self._frame(self.truth.best(self._last, lowest, highest, self._hours(hours)))

    @property
    def _last(self) -> Settings:
        return next(reversed(self.days[-1].settings.values()))

    def _hours(self, hours: Sequence[int]) -> Hours:
        return 24 * len(self.days) + np.asarray(hours)

    def _knob_columns(self, columns: Sequence[np.ndarray]) -> list[pl.Series]:
        return [pl.Series(knob.name, values) for knob, values in zip(self.truth.knobs, columns, strict=True)]

    def _frame(self, settings: Settings) -> pl.DataFrame:
        return pl.DataFrame([self.units, *self._knob_columns(list(settings.T))])

    def _by_hour(self, schedule: pl.DataFrame) -> dict[int, PlanLike | None]:
        time = schedule["time"]
        if time.dtype == pl.String:
            time = time.str.to_datetime(time_zone="UTC")
        seconds = time.cast(pl.Datetime("us", "UTC")).dt.epoch("s") - int(self.end.timestamp())
        ordered = schedule.with_columns(time=seconds).sort("time", maintain_order=True)
        hourly = ordered.with_columns((pl.col("time").clip(0) + 3599) // 3600)
        return {rows["time"][0]: rows for rows in hourly.partition_by("time")}

    def _settings(self, plan: PlanLike, otherwise: Settings) -> Settings:
        if isinstance(plan, np.ndarray):
            return np.broadcast_to(plan, otherwise.shape).astype(float)
        unit = self.units.name
        if unit not in plan.columns:
            raise InputError(f"The plan has no column {unit!r}. Add one that names each row's unit.")
        named = plan[unit].cast(pl.String)
        if len(unknown := named.filter(~named.is_in(self.units.implode()))):
            raise InputError(
                f"The plan names {unknown[0]!r}, which this world does not have. Use the plan's own world."
            )
        rows = named.replace_strict(self.units, pl.Series(np.arange(len(self.units))), return_dtype=pl.Int64)
        settings = otherwise.copy()
        for column, knob in enumerate(self.truth.knobs):
            if knob.name in plan.columns:
                settings[rows.to_numpy(), column] = plan[knob.name].cast(pl.Float64).to_numpy()
        return np.where(np.isnan(settings), otherwise, settings)


def _mean(values: Hourly, weight: Hourly) -> float:
    return float((values * weight).sum(dtype=float) / weight.sum(dtype=float))


def _joined(spans: list[Outcome]) -> Outcome:
    if len(spans) == 1:
        return spans[0]
    guardrails = [span.guardrail for span in spans if span.guardrail is not None]
    return Outcome(
        np.hstack([span.reward for span in spans]),
        np.hstack([span.weight for span in spans]),
        np.hstack(guardrails) if guardrails else None,
        {name: np.hstack([span.counters[name] for span in spans]) for name in spans[0].counters},
    )
