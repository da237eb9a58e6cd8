"""What is known before a setting is chosen (the paper's s), for logged rows and for the time that a plan holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.data.log import Log, Rows
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.scales import DAY, InputScales


class RowContext(NamedTuple):
    clock: Float[np.ndarray, "*rows clock"]
    static: Float[np.ndarray, "*rows static"]
    history: Float[np.ndarray, "*rows window counters"]  # oldest first

    def flat(self) -> Float[np.ndarray, "*rows features"]:
        """With the history as its mean, for matching and for the policies."""
        recent = [self.history.mean(axis=-2)] if self.history.shape[-2] else []
        return np.concatenate([self.clock, self.static, *recent], axis=-1)


def _window(end: Int[np.ndarray, "*rows"], first: np.ndarray, length: int) -> Int[np.ndarray, "*rows window"]:
    """The rows before `end`, with -1 for those before the unit's first."""
    rows = end[..., None] + np.arange(-length, 0)
    return np.where(rows >= first[..., None], rows, -1)


@dataclass(frozen=True)
class Examples:
    """Logged rows. Each counter is stored once, and windows are cut when a batch is drawn."""

    clock: Float[np.ndarray, "rows clock"]
    unit: Int[np.ndarray, " rows"]
    first: Int[np.ndarray, " units"]
    static: Float[np.ndarray, "units static"]
    counters: Float[np.ndarray, "rows+1 counters"]
    window: int

    @classmethod
    def of(cls, rows: Rows, log: Log, scales: InputScales, window: int) -> Examples:
        first = np.searchsorted(rows.unit, np.arange(len(log.units)))
        static = scales.static(log.facts, log.units)
        return cls(scales.clock(rows.local_time), rows.unit, first, static, scales.counters(rows.counters), window)

    def context(self, rows: Int[np.ndarray, "*rows"]) -> RowContext:
        """A row's own counters are measured under its setting, so its history ends with the row before."""
        unit = self.unit[rows]
        history = self.counters.take(_window(rows, self.first[unit], self.window), axis=0)
        return RowContext(self.clock.take(rows, axis=0), self.static.take(unit, axis=0), history)

    def flat(self, rows: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows features"]:
        return np.concatenate([self.context(part).flat() for part in np.array_split(rows, len(rows) // 32_768 + 1)])


class FutureContext(NamedTuple):
    """Each unit's context at a few moments of the time that a plan holds."""

    context: RowContext  # [units, moments, ...]
    weight: Float[np.ndarray, "units moments"]  # the reward's
    guardrail_weight: Float[np.ndarray, "units guardrails"]
    logged: np.ndarray  # whether the unit has a usable row


def moments(log: Log, hold: int, most: int) -> Int[np.ndarray, " moments"]:
    """The starts of periods spread evenly over the hold, or over its first day where rows are more than daily."""
    periods = max(1, min(hold, DAY if log.period < DAY else 7 * DAY) // log.period)
    count = min(most, periods)
    return log.end + ((np.arange(count) + 0.5) * periods / count).astype(int) * log.period


def outlook(log: Log, scales: InputScales, window: int, times: Int[np.ndarray, " moments"]) -> FutureContext:
    """Counters that are still to come are taken from the same time of the log's last day."""
    shape = (len(log.units), len(times))
    history = np.zeros((*shape, window, len(scales.counter_ranks) + 1), np.float32)
    history[..., -1] = 1
    weight, guardrail_weight = np.zeros(shape), np.zeros((len(log.units), len(scales.centre) - 1))
    known = log.end - (log.end - times) % DAY
    for read in log.parts:
        rows = read()
        if not len(rows):
            continue
        first = np.flatnonzero(np.append(True, np.diff(rows.unit) != 0))
        units, stop = rows.unit[first], np.append(first[1:], len(rows))
        end = np.stack([first + np.add.reduceat(rows.time < time, first, dtype=int) for time in known], axis=1)
        recent = _window(end, first[:, None], window)
        scaled = scales.counters(rows.counters[recent.ravel()])
        history[units] = scaled[np.where(recent < 0, -1, np.arange(recent.size).reshape(recent.shape))]
        nearest = np.minimum(end, stop[:, None] - 1)
        weight[units] = rows.weight[nearest]
        guardrail_weight[units] = np.nan_to_num(rows.guardrail_weights[nearest]).mean(axis=1)
    clock, static = scales.clock(times + log.utc_offset), scales.static(log.facts, log.units)
    context = RowContext(np.tile(clock, (shape[0], 1, 1)), np.repeat(static[:, None], shape[1], axis=1), history)
    return FutureContext(context, weight, guardrail_weight, weight.sum(axis=1) > 0)


@dataclass(frozen=True)
class Encoder:
    """What a fit fixes about the networks' inputs."""

    grid: KnobGrid
    scales: InputScales
    window: int
    usual_hold: int

    def ahead(self, data: Dataset, hold_seconds: int | None) -> FutureContext:
        times = moments(data.log, hold_seconds or self.usual_hold, data.spec.method.moments)
        return outlook(data.log, self.scales, self.window, times)
