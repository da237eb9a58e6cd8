"""Counters from other files, brought to the rate of the log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.read import Column
from trimtab.tune.data.history import positions, stamp
from trimtab.tune.data.sources import open_rows
from trimtab.tune.spec.schema import Spec
from trimtab.tune.spec.side_files import CounterTable

DAY = 86_400


def usual_period(unit: Int[np.ndarray, " rows"], time: Int[np.ndarray, " rows"]) -> int:
    """The median seconds between a unit's sorted rows, or a day where each unit has one row."""
    gaps = np.diff(time)[np.diff(unit) == 0]
    return max(1, int(np.quantile(gaps, 0.5, method="lower"))) if len(gaps) else DAY


@dataclass(frozen=True)
class OtherCounters:
    table: CounterTable
    stamps: Int[np.ndarray, " rows"]
    values: Float[np.ndarray, "columns rows"]
    period: int

    @classmethod
    def read(cls, table: CounterTable, spec: Spec, units: Sequence[str], notes: list[str]) -> OtherCounters:
        columns = [Column(name, "number") for name in table.columns]
        source = open_rows(spec.located(table.files), columns, spec, table.unit or spec.unit, table.time or spec.time)
        frame = source.table.frame.collect()
        unit, time = positions(frame[spec.unit_name], units), frame[spec.time].dt.epoch("s").to_numpy()
        order = np.lexsort((time, unit))
        order = order[unit[order] >= 0]
        if not len(order):
            raise InputError(f"{source.table.name}: none of its units is in the log. Name them alike in both.")
        notes += source.table.notes
        unit, time = unit[order], time[order]
        period = source.period or usual_period(unit, time)
        time = time - period * (spec.stamp == "end" and source.period is None)
        return cls(table, stamp(unit, time), frame.select(table.columns).to_numpy().T[:, order], period)

    def at(self, unit: np.ndarray, time: np.ndarray, period: int) -> list[pl.Series]:
        """Faster rows are combined, and a sum needs all of them. A slower row is spread over those that it covers."""
        start = stamp(unit, time)
        if self.period >= period:
            row = np.searchsorted(self.stamps, start, side="right") - 1
            found = np.where((row >= 0) & (start < self.stamps[row] + self.period), self.values[:, row], np.nan)
            found *= period / self.period if self.table.combine == "sum" else 1.0
        else:
            first, last = np.searchsorted(self.stamps, [start[0], start[-1] + period])
            row = np.searchsorted(start, self.stamps[first:last], side="right") - 1
            inside = self.stamps[first:last] < start[row] + period
            found = np.full((len(self.values), len(start)), np.nan)
            for result, values in zip(found, self.values[:, first:last], strict=True):
                known = inside & ~np.isnan(values)
                count, total = (np.bincount(row[known], each, len(start)) for each in (None, values[known]))
                if self.table.combine == "sum":
                    np.copyto(result, total, where=count >= period // self.period)
                else:
                    np.divide(total, count, out=result, where=count > 0)
        return [pl.Series(name, cells, nan_to_null=True) for name, cells in zip(self.table.columns, found, strict=True)]
