"""A log laid out for regression: spells in blocks of one unit, with all that is not an effect of the knobs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from trimtab.tune.data.log import Log
from trimtab.tune.default.context import PLAIN, Context
from trimtab.tune.default.layout import NEAR, RHYTHM, Layout
from trimtab.tune.default.spells import DAY, Spells, group_mean
from trimtab.tune.spec.schema import Spec

_LONGEST_BLOCK = 48
_LEAST_BLOCKS = 40
_LEAST_RUNS = 4
_MOST_PERIODS = 150
BATCH = 36_000  # spells
FREE, PERIOD, DRIFT = range(3)


@dataclass(frozen=True)
class Batch:
    """Whole blocks, sorted by size, so that those of one size stack into one array."""

    spell: Int[np.ndarray, " rows"]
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
    spells: Spells
    layout: Layout
    context: Float[np.ndarray, "units context"]
    plain: int  # the context's columns up to here are 1 and the plain ones
    links: list[csr_array]
    columns: Float[np.ndarray, "spells columns"]
    period: Int[np.ndarray, " spells"]
    block: Int[np.ndarray, " spells"]
    across: bool  # no unit changed enough, so units are compared with each other
    steady: Int[np.ndarray, " counters"]  # counters that the knobs do not move
    has_days: bool

    def batches(self, usable: Bool[np.ndarray, " spells"], seed: int = 0) -> list[Batch]:
        """Blocks in a random order, those that hold a change first: the first batch can stand for the rest."""
        spell = np.flatnonzero(usable)
        size = np.bincount(self.block[spell], minlength=self.block.max(initial=0) + 1)
        changes = np.bincount(self.block, self.spells.starts_run(), len(size)) > 1
        order = np.lexsort((np.random.default_rng(seed).random(len(size)), ~changes))
        number = np.empty(len(size), int)
        number[order] = (np.cumsum(size[order]) - size[order]) // BATCH
        batches = []
        for value in np.unique(number[self.block[spell]]):
            mine = spell[number[self.block[spell]] == value]
            mine = mine[np.argsort(size[self.block[mine]], kind="stable")]
            batches.append(
                Batch(mine, np.cumsum(np.diff(self.block[mine], prepend=-1) != 0) - 1, self.spells.unit[mine])
            )
        return batches

    @cached_property
    def _backdrop(self) -> tuple[Float[np.ndarray, "spells rhythms"], Float[np.ndarray, "spells counters"]]:
        spells = self.spells
        trend = (spells.time - spells.time.mean()) / max(spells.time.std(), 1)
        weekend = (spells.time // DAY + 3) % 7 >= 5
        rhythms = [trend, weekend - 2 / 7, *([spells.rhythm] if spells.rhythm.std(axis=0).max() > 0.1 else [])]
        return np.column_stack(rhythms).astype(np.float32), counter_scores(spells, self.steady).astype(np.float32)

    def nuisance(self, batch: Batch) -> tuple[Float[np.ndarray, "rows nuisance"], Int[np.ndarray, " nuisance"]]:
        """What moves a measure apart from the knobs, and each column's kind. Days differ for everyone."""
        rows, facts = batch.spell, max(self.plain, len(self.context) // 5) if self.across else 1
        (rhythms, counters), context = (part[rows] for part in self._backdrop), self.context[batch.unit, 1 : self.plain]
        free = [self.context[batch.unit, :facts], rhythms, counters, counters**2]
        periods = self.period[rows, None] == np.arange(self.period.max() + 1)
        parts = [np.hstack(free), periods, np.hstack([rhythm[:, None] * context for rhythm in rhythms.T[:4]])]
        kind = np.repeat([FREE, PERIOD, DRIFT], [part.shape[1] for part in parts])
        used = slice(None if self.has_days else 1)
        return np.hstack(parts, dtype=np.float32)[:, used], kind[used]


def counter_scores(spells: Spells, counters: np.ndarray) -> Float[np.ndarray, "spells counters"]:
    """Standard scores, of the logarithm where a counter is never negative. A missing one is its unit's mean."""
    scores = np.zeros((len(spells), len(counters)))
    for index, counter in enumerate(counters):
        values = spells.counters[:, counter].astype(float)
        if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
            continue
        if np.nanmin(values) >= 0:
            values = np.log(values + 0.02 * np.nanmean(values))
        values = (values - np.nanmean(values)) / np.nanstd(values)
        usual = group_mean(values, spells.unit, spells.unit.max() + 1)[spells.unit]
        scores[:, index] = np.nan_to_num(np.where(np.isnan(values), usual, values))
    return scores


def _blocks(spells: Spells) -> np.ndarray:
    """A block is a unit. Long histories are cut, and so are few units, so that there are enough to judge by."""
    first = np.searchsorted(spells.unit, spells.unit)
    run = np.cumsum(spells.starts_run()) - 1
    starts = np.diff(spells.unit, prepend=-1) != 0
    if starts.sum() < _LEAST_BLOCKS / 2:
        starts |= np.diff((run - run[first]) // max(_LEAST_RUNS, (run[-1] + 1) // _LEAST_BLOCKS), prepend=0) != 0
    stretch = np.cumsum(starts) - 1
    size, place = np.bincount(stretch)[stretch], np.arange(len(spells)) - np.searchsorted(stretch, stretch)
    starts |= np.diff(place * -(-size // _LONGEST_BLOCK) // size, prepend=0) != 0
    return np.cumsum(starts) - 1


def _periods(spells: Spells) -> np.ndarray:
    """Days, or hours where settings change within the day."""
    width = DAY if np.median(spells.length) > DAY / 3 else max(np.median(spells.length), 1)
    period = np.unique(spells.time // width, return_inverse=True)[1]
    return period // -(-(period.max() + 1) // _MOST_PERIODS)


def _fill_near_columns(panel: Panel) -> None:
    """The mean of each broad column over each kind of neighbours, at the time. One that is silent stays as it was."""
    layout, spells, units = panel.layout, panel.spells, len(panel.context)
    values = panel.columns[:, layout.broad]
    near = slice(layout.first_near, layout.first_near + layout.kinds * len(layout.broad))
    running = np.nan_to_num(group_mean(values, spells.unit, units))
    for number in range(panel.period.max() + 1):
        now = np.flatnonzero(panel.period == number)
        unit = spells.unit[now]
        heard = group_mean(values[now], unit, units, spells.length[now])
        running = np.where(np.isnan(heard), running, heard)
        panel.columns[now, near] = np.hstack([link @ running for link in panel.links], dtype=np.float32)[unit]


def build_panel(
    log: Log, spells: Spells, layout: Layout, context: Context, spec: Spec, across: bool, steady: np.ndarray
) -> Panel:
    columns, links, period = layout.encode(spells.settings), layout.links(log), _periods(spells)
    columns[:, layout.role == RHYTHM] = spells.rhythm[:, :2]
    values = context(log, spells, layout.bases)
    plain = int((context.kind <= PLAIN).sum())
    panel = Panel(
        spells,
        layout,
        values,
        plain,
        links,
        columns,
        period,
        _blocks(spells),
        across,
        steady,
        "days" not in spec.method.without,
    )
    if links:
        _fill_near_columns(panel)
    return panel


def with_steady_counters(panel: Panel) -> Panel:
    """Find the counters that no knob moves. They explain noise; any other would take the knobs' credit."""
    if panel.across or not panel.spells.counters.shape[1]:
        return panel
    batch, layout = panel.batches(np.ones(len(panel.spells), bool))[0], panel.layout
    nuisance, kind = panel.nuisance(batch)
    nuisance = batch.within(nuisance[:, (kind == FREE) | (kind == PERIOD)])
    knobs = panel.columns[batch.spell][
        :, np.r_[layout.broad, np.flatnonzero((layout.role == NEAR) & (layout.order == 0))]
    ]
    counters = counter_scores(panel.spells, np.arange(panel.spells.counters.shape[1]))[batch.spell]
    both = batch.within(np.hstack([knobs, counters]))
    both -= nuisance @ np.linalg.lstsq(nuisance.T @ nuisance, nuisance.T @ both, rcond=1e-9)[0]
    knobs, counters = np.hsplit(both, [knobs.shape[1]])
    fitted, _, rank, _ = np.linalg.lstsq(knobs.T @ knobs, knobs.T @ counters, rcond=1e-9)
    explained, total = ((knobs @ fitted) ** 2).sum(axis=0), (counters**2).sum(axis=0)
    spare = len(counters) - batch.blocks - nuisance.shape[1] - rank
    if spare < 10 * rank or not rank:
        return panel
    noise = (total - explained) / spare
    single = ((knobs.T @ counters) ** 2 / np.maximum((knobs**2).sum(axis=0), 1e-9)[:, None]).max(axis=0)
    steady = (explained < noise * (rank + 2.5 * np.sqrt(2 * rank))) & (single < 3.4**2 * noise)
    return replace(panel, steady=np.flatnonzero(steady))
