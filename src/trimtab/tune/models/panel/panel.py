"""A log laid out for regression: unit-days in blocks of one unit, with all that is not an effect of the knobs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.panel.columns import RHYTHM, ColumnLayout
from trimtab.tune.models.panel.context import PLAIN, UnitContext
from trimtab.tune.models.panel.graph import GIVEN
from trimtab.tune.models.panel.unit_days import DAY, UnitDays, group_mean, unit_days

_LONGEST_BLOCK = 48  # unit-days, as the cost of whitening grows with its cube
_LEAST_BLOCKS = 40  # for a test that flips the signs of blocks
_LEAST_RUNS = 4  # of one setting, in a block that is cut from a unit's history
_MOST_PERIODS = 150
_UNITS_AN_ADJUSTER = 5  # in a comparison of units with each other
_ROUND_THE_CLOCK = 0.1  # the standard deviation of the time of day's cosine, from which unit-days differ in it
_LOG_OFFSET = 0.02  # of a counter's mean, so that its zeros have a logarithm
_KNOTS = 6  # of a cause's spline
_LEAST_TURNS, _LEAST_STEP = 4, 0.25  # of a knob that alternates; the step is in its standard deviations
BATCH = 36_000  # unit-days
FREE, PERIOD, DRIFT = range(3)


@dataclass(frozen=True)
class BlockBatch:
    """Whole blocks, sorted by size, so that those of one size stack into one array."""

    day: Int[np.ndarray, " rows"]
    block: Int[np.ndarray, " rows"]  # from 0
    unit: Int[np.ndarray, " rows"]

    @cached_property
    def stacks(self) -> list[Int[np.ndarray, "blocks size"]]:
        """The rows of all blocks of each size."""
        size = np.bincount(self.block)[self.block]
        return [np.flatnonzero(size == value).reshape(-1, value) for value in np.unique(size)]

    def stacked(self, values: Float[np.ndarray, "rows columns"]) -> list[Float[np.ndarray, "blocks size columns"]]:
        """A view of `values` for each stack."""
        return [values[rows[0, 0] : rows[-1, -1] + 1].reshape(*rows.shape, values.shape[1]) for rows in self.stacks]

    @property
    def blocks(self) -> int:
        return int(self.block[-1]) + 1

    @cached_property
    def first_rows(self) -> Int[np.ndarray, " blocks"]:
        return np.flatnonzero(np.diff(self.block, prepend=-1))

    def block_sum(self, values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "blocks columns"]:
        return np.concatenate([stack.sum(axis=1) for stack in self.stacked(values)])

    def within(self, values: Float[np.ndarray, "rows columns"]) -> np.ndarray:
        return values - (self.block_sum(values) / np.bincount(self.block)[:, None])[self.block]


@dataclass(frozen=True)
class Panel:
    days: UnitDays
    layout: ColumnLayout
    context: Float[np.ndarray, "units context"]  # with a graph, the neighbours' mean facts come last
    plain: int  # the context's columns up to here are 1 and the plain ones
    links: list[csr_array]
    columns: Float[np.ndarray, "days columns"]
    period: Int[np.ndarray, " days"]
    block: Int[np.ndarray, " days"]
    cross_sectional: bool  # no unit changed enough, so units are compared with each other
    controls: Int[np.ndarray, " counters"]  # counters that the knobs do not move
    causes: Int[np.ndarray, " counters"]  # counters that move the knobs
    has_days: bool

    @property
    def adjusters(self) -> int:
        """How many context columns are taken out where units are compared with each other."""
        return max(self.plain, len(self.context) // _UNITS_AN_ADJUSTER)

    @property
    def is_hourly(self) -> bool:
        """In less than two days, the time of day cannot be told from drift."""
        return bool(self.days.rhythm.std(axis=0).max() > _ROUND_THE_CLOCK and np.ptp(self.days.time) > 2 * DAY)

    def with_stacked(self, predicted: Float[np.ndarray, " days"]) -> Panel:
        columns = self.columns.copy()
        columns[:, self.layout.learned] = predicted
        return replace(self, columns=columns)

    def running(self, values: Float[np.ndarray, "days columns"]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each period, its unit-days and every unit's values in it. A unit that is silent stays as it was."""
        days, units = self.days, len(self.context)
        running = np.nan_to_num(group_mean(values, days.unit, units))
        for number in range(self.period.max() + 1):
            now = np.flatnonzero(self.period == number)
            latest = group_mean(values[now], days.unit[now], units, days.length[now])
            running = np.where(np.isnan(latest), running, latest)
            yield now, running

    def heard(self, values: Float[np.ndarray, "days columns"]) -> Float[np.ndarray, "days kinds*columns"]:
        """The mean of each column over each kind of neighbours, at the time."""
        result = np.empty((len(values), len(self.links) * values.shape[1]), np.float32)
        for now, running in self.running(values) if result.size else ():
            result[now] = np.hstack([link @ running for link in self.links], dtype=np.float32)[self.days.unit[now]]
        return result

    def batches(self, usable: Bool[np.ndarray, " days"], seed: int = 0) -> list[BlockBatch]:
        """Blocks in a random order, those that hold a change first: the first batch can stand for the rest."""
        day = np.flatnonzero(usable)
        size = np.bincount(self.block[day], minlength=self.block.max(initial=0) + 1)
        changes = np.bincount(self.block, self.days.starts_run(), len(size)) > 1
        order = np.lexsort((np.random.default_rng(seed).random(len(size)), ~changes))
        number = np.empty(len(size), int)
        number[order] = (np.cumsum(size[order]) - size[order]) // BATCH
        batches = []
        for value in np.unique(number[self.block[day]]):
            mine = day[number[self.block[day]] == value]
            mine = mine[np.argsort(size[self.block[mine]], kind="stable")]
            batches.append(
                BlockBatch(mine, np.cumsum(np.diff(self.block[mine], prepend=-1) != 0) - 1, self.days.unit[mine])
            )
        return batches

    @cached_property
    def backdrop(self) -> tuple[Float[np.ndarray, "days rhythms"], Float[np.ndarray, "days counters"]]:
        days = self.days
        trend = (days.time - days.time.mean()) / max(days.time.std(), 1)
        if not np.ptp(days.unit) and all(alternates(knob) for knob in days.settings.T if np.ptp(knob)):
            trend *= 0  # one unit's nested sweep is a straight line in time, and the noise model allows for drift
        weekend = (days.time // DAY + 3) % 7 >= 5
        rhythms = [trend, weekend - 2 / 7, *([days.rhythm] if self.is_hourly else [])]
        return np.column_stack(rhythms).astype(np.float32), counter_scores(days, self.controls).astype(np.float32)

    @cached_property
    def _cause_splines(self) -> Float[np.ndarray, "days columns"]:
        """Any bend that is left out here would be credited to the knobs that follow the cause."""
        scores = counter_scores(self.days, self.causes)
        knots = np.quantile(scores, np.arange(_KNOTS) / _KNOTS, axis=0) if len(self.causes) else np.empty((0, 0))
        return (scores[:, None] - knots).clip(0).reshape(len(scores), -1).astype(np.float32)

    def nuisance(self, batch: BlockBatch) -> tuple[Float[np.ndarray, "rows nuisance"], Int[np.ndarray, " nuisance"]]:
        """What moves a measure apart from the knobs, and each column's kind. Days differ for everyone."""
        rows, facts = batch.day, self.adjusters if self.cross_sectional else 1
        (rhythms, counters), context = (part[rows] for part in self.backdrop), self.context[batch.unit, 1 : self.plain]
        free = [self.context[batch.unit, :facts], rhythms, counters, counters**2, self._cause_splines[rows]]
        periods = self.period[rows, None] == np.arange(self.period.max() + 1)
        parts = [np.hstack(free), periods, np.hstack([rhythm[:, None] * context for rhythm in rhythms.T[:4]])]
        kind = np.repeat([FREE, PERIOD, DRIFT], [part.shape[1] for part in parts])
        used = slice(None if self.has_days else 1)
        return np.hstack(parts, dtype=np.float32)[:, used], kind[used]


def alternates(series: Float[np.ndarray, " periods"]) -> bool:
    """Whether it turns often enough that no drift could pass for its effect."""
    steps = np.diff(series)
    return len(np.flatnonzero(np.diff(np.sign(steps[np.abs(steps) > _LEAST_STEP * series.std()])))) >= _LEAST_TURNS


def counter_scores(days: UnitDays, counters: np.ndarray) -> Float[np.ndarray, "days counters"]:
    """Standard scores, of the logarithm where a counter is never negative. A missing one is its unit's mean."""
    scores = np.zeros((len(days), len(counters)))
    for index, counter in enumerate(counters):
        values = days.counters[:, counter].astype(float)
        if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
            continue
        if np.nanmin(values) >= 0:
            values = np.log(values + _LOG_OFFSET * np.nanmean(values))
        values = (values - np.nanmean(values)) / np.nanstd(values)
        usual = group_mean(values, days.unit, days.unit.max() + 1)[days.unit]
        scores[:, index] = np.nan_to_num(np.where(np.isnan(values), usual, values))
    return scores


def _blocks(days: UnitDays) -> np.ndarray:
    """A block is a unit. Long histories are cut, and so are few units, so that there are enough to judge by."""
    first = np.searchsorted(days.unit, days.unit)
    run = np.cumsum(days.starts_run()) - 1
    starts = np.diff(days.unit, prepend=-1) != 0
    if starts.sum() < _LEAST_BLOCKS / 2:
        # Even the slowest knob, such as the outer one of a nested sweep, must change a few times within a block.
        changes = (np.diff(days.settings, axis=0)[np.diff(days.unit) == 0] != 0).sum(axis=0)
        slowest = changes[changes > 0].min(initial=run[-1] + 1)
        runs = max(_LEAST_RUNS * (run[-1] + 1) // slowest, (run[-1] + 1) // _LEAST_BLOCKS)
        starts |= np.diff((run - run[first]) // runs, prepend=0) != 0
    stretch = np.cumsum(starts) - 1
    size, place = np.bincount(stretch)[stretch], np.arange(len(days)) - np.searchsorted(stretch, stretch)
    starts |= np.diff(place * -(-size // _LONGEST_BLOCK) // size, prepend=0) != 0
    return np.cumsum(starts) - 1


def _periods(days: UnitDays) -> np.ndarray:
    """Days, or hours where settings change within the day. One unit has no others to show what a period did."""
    if not np.ptp(days.unit):
        return np.zeros(len(days), int)
    width = DAY if np.median(days.length) > DAY / 3 else max(np.median(days.length), 1)
    period = np.unique(days.time // width, return_inverse=True)[1]
    return period // -(-(period.max() + 1) // _MOST_PERIODS)


@dataclass(frozen=True)
class PanelRecipe:
    """What a fit fixes about a panel, so that another log is laid out alike."""

    layout: ColumnLayout
    context: UnitContext
    cross_sectional: bool
    controls: Int[np.ndarray, " counters"]
    causes: Int[np.ndarray, " counters"]

    def lay_out(self, data: Dataset) -> Panel:
        log, days, layout = data.log, data.derive(unit_days), self.layout
        columns = layout.encode(days.settings)
        columns[:, layout.role == RHYTHM] = days.rhythm[:, :2]
        context, plain = self.context(log, days, layout.bases), int((self.context.kind <= PLAIN).sum())
        links = layout.graph.links(log) if layout.graph else []
        if links:
            context = np.hstack([context, links[GIVEN] @ context[:, 1 : self.context.facts]])
        structure = links, columns, _periods(days), _blocks(days), self.cross_sectional, self.controls, self.causes
        panel = Panel(days, layout, context, plain, *structure, "days" not in data.spec.method.without)
        columns[:, layout.all_near] = panel.heard(columns[:, layout.broad])
        return panel
