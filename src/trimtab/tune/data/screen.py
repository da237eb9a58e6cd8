"""Screening a log: its columns lose the values that cannot be real, and its rows the stray dates."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote
from trimtab.io.tables.read import Table
from trimtab.screening import AmbiguousValues, Fault, Screen, is_code, stray_times
from trimtab.tune.data.moments import counted, local, shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.spec.schema import Spec

LONGEST_PAUSE = 90 * DAY  # an export may resume after an outage, but hardly after a season
_TOTAL = r"(?i)^((grand|sub) ?)?(totals?|sum|summe|gesamt|合计|总计):?$"
_PLACES = 3  # named in a note
_COLUMNS_AT_ONCE = 8  # for memory's sake


@dataclass
class LogScreen:
    """Takes a log's parts one by one, and remembers how many values it removed, and where."""

    spec: Spec
    name: str
    units: list[str]
    counts: Counter[tuple[str, Fault]] = field(default_factory=Counter)
    places: dict[tuple[str, Fault], list[str]] = field(default_factory=dict)

    def __call__(
        self, frame: pl.DataFrame, screen: Screen, judged: np.ndarray
    ) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
        """`frame` with the unreal values among its `judged` rows made missing, and the faults of each column."""
        spec = self.spec
        harm, weights = _harm(spec, frame), _weights(spec)

        def faults_of(name: str) -> np.ndarray:
            values, counts = frame[name].to_numpy(), judged
            if name in weights:  # A mean over nobody is often written as 0 or -1, and is never used.
                counts = judged & (frame[weights[name]].to_numpy() != 0)
            try:
                return screen.faults(values if counts.all() else np.where(counts, values, np.nan), harm.get(name, 0))
            except AmbiguousValues as doubt:
                raise InputError(
                    f"{self.name}: column {quote(name)} cannot be used, as {doubt.why} "
                    f"(for one, {self._place(screen, values, doubt.row)}). Correct it, leave those rows out with "
                    "[rows], or, if all of its values are real, list the column in `trusted`."
                ) from None

        names = dict.fromkeys([*spec.measured_columns(), *spec.counters])
        screened = [name for name in names if name not in (*spec.trusted, spec.propensity)]
        # No BLAS runs here, and `side_by_side` would import SciPy's only to limit it.
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _COLUMNS_AT_ONCE)) as threads:
            every = zip(screened, threads.map(faults_of, screened), strict=True)
            found = {name: faults for name, faults in every if faults.any()}
        for name, faults in found.items():
            self._record(name, faults, screen, frame[name].to_numpy())
        blanked = (pl.when(pl.Series(faults == 0)).then(pl.col(name)).alias(name) for name, faults in found.items())
        return frame.with_columns(blanked), found

    def _record(self, name: str, faults: np.ndarray, screen: Screen, values: np.ndarray) -> None:
        for fault in map(Fault, np.unique(faults[faults > 0])):
            rows = np.flatnonzero(faults == fault)
            firsts = rows[np.unique(screen.unit[rows], return_index=True)[1][:_PLACES]]
            self.counts[name, fault] += len(rows)
            self.places.setdefault((name, fault), []).extend(self._place(screen, values, row) for row in firsts)

    def _place(self, screen: Screen, values: np.ndarray, row: int) -> str:
        return f"{values[row]:g} in {quote(self.units[screen.unit[row]])} at {shown(screen.time[row], self.spec)}"

    def notes(self) -> list[str]:
        return [
            f"{self.name}: {counted(count, 'value')} of {quote(name)} {'is' if count == 1 else 'are'} not used "
            f"({fault.reason}), such as {', '.join(self.places[name, fault][:_PLACES])}."
            for (name, fault), count in self.counts.items()
        ]


def _weights(spec: Spec) -> dict[str, str]:
    """The weight of each column that is used only under that one weight."""
    uses: dict[str, set[str | None]] = {name: {None} for name in spec.counters}
    for name, measure in spec.measures:
        for column in measure.inputs(name):
            uses.setdefault(column, set()).add(measure.weight)
        uses.setdefault(measure.weight or "", set()).add(None)
    return {column: weight for column, (weight, *others) in uses.items() if weight and not others}


def _harm(spec: Spec, frame: pl.DataFrame) -> dict[str, int]:
    """1 for each column whose rise makes a measure worse, and -1 for each whose fall does, as lost weight is harm."""
    harm = {measure.weight: -1 for _, measure in spec.measures if measure.weight}
    for name, measure in spec.measures:
        usual = frame.select(pl.col(each).filter(pl.col(each) != 0).median() for each in set(measure.inputs(name)))
        for column in usual.fill_null(1.0):
            both = pl.concat([usual, usual.with_columns(column + column.abs() / 100)]).fill_null(1.0)
            slope = both.select(measure.values(name).diff()).item(1, 0) or 0.0
            harm[column.name] = -measure.sign * int(np.sign(np.nan_to_num(slope)))
    return harm


def without_knob_codes(frame: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """An error code far outside a knob's range is a missing value, not a setting to learn from or to roll back to."""
    space = spec.space
    for name, low, high, unordered in zip(space.names, space.low, space.high, space.unordered, strict=True):
        if not unordered and name not in spec.trusted:
            values = frame[name].to_numpy()
            far = (values < 2 * low - high) | (values > 2 * high - low)
            if far.any():
                frame = frame.with_columns(pl.when(pl.Series(~(far & is_code(values)))).then(pl.col(name)).alias(name))
    return frame


def without_totals(table: Table[pl.LazyFrame], spec: Spec) -> Table[pl.LazyFrame]:
    """Reporting tools add a row for the whole network, which would pass for its largest unit."""
    is_total = pl.col(spec.unit_name).cast(pl.String).str.contains(_TOTAL)
    counts = table.frame.group_by(spec.unit_name).len().select(pl.col("len").filter(is_total).sum(), all=is_total.all())
    rows, only = counts.collect(engine="streaming").row(0)
    if not rows or only or spec.unit_name in spec.trusted:
        return table
    return replace(
        table, frame=table.frame.filter(~is_total), left_out={**table.left_out, "a total of other units": rows}
    )


def stray_dates(times: pl.DataFrame, units: int, spec: Spec, name: str) -> tuple[pl.Series, list[str]]:
    """From the rows (`len`) at each time: the times to leave out, and a note on them."""
    seconds, rows = times[spec.time].dt.epoch("s").to_numpy(), times["len"].to_numpy()
    stray = stray_times(seconds, rows) & (spec.time not in spec.trusted)
    end = seconds[~stray].max()
    late = stray & (seconds > end)
    late[late] = [local(each, spec).date() not in spec.rows.skip_days for each in seconds[late]]
    if rows[late].sum() > 1 and 2 * rows[late].max() > units:  # These would give most units their current setting.
        if seconds[late].max() - end > LONGEST_PAUSE:
            raise InputError(
                f"{name}: the log stops at {shown(end, spec)}, but most units have rows again at "
                f"{shown(seconds[late].max(), spec)}. If that date is wrong, correct it or list it in skip_days under "
                f"[rows]. If it is right, list {quote(spec.time)} in `trusted`."
            )
        stray &= ~late
    named = listing((shown(each, spec) for each in np.sort(seconds[stray])), _PLACES) if stray.any() else ""
    return times[spec.time].filter(stray), [f"{name}: rows at {named} are far from all others."] * bool(named)
