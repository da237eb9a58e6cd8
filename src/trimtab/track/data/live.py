"""The files of a running tracker: periods to decide, and readings."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_header
from trimtab.screening import stray_times
from trimtab.track.data.frames import (
    CUSTOMER,
    TimedRows,
    given_shares,
    load_columns,
    place,
    read_rows,
    share_columns,
    take_load,
    take_totals,
)
from trimtab.track.spec.clock import PeriodGrid
from trimtab.track.spec.schema import GOALS, TARGETS, TrackSpec

COSTS = ("cost_over", "cost_under")
IN_MEGAWATTS = {"target": "target_mw", "max_load": "max_load_mw"}


class Periods(NamedTuple):
    source: TimedRows
    rows: Int[np.ndarray, " periods"]
    covariates: Float[np.ndarray, "periods covariates"]
    value: Float[np.ndarray, " periods"]
    kind: Int[np.ndarray, " periods"]  # 0 for no goal, else 1 + its place in GOALS
    costs: Float[np.ndarray, "periods 2"] | None  # of a unit of load over the target and under it; None: squared error


class Readings(NamedTuple):
    source: TimedRows
    rows: Int[np.ndarray, " readings"]
    group: Int[np.ndarray, " readings"]
    load: Float[np.ndarray, " readings"]
    covariates: Float[np.ndarray, "readings covariates"] | None
    shares: Float[np.ndarray, "readings tariffs"] | None
    control: Float[np.ndarray, " readings"] | None = None  # the mean load of the customers who were held out


class LiveReader:
    def __init__(self, spec: TrackSpec, grid: PeriodGrid, groups: list[str], weight: np.ndarray) -> None:
        self.spec, self.grid, self.weight = spec, grid, weight
        self._time = Column(spec.time, "time")
        self._covariates = [Column(name, "number") for name in spec.covariates]
        # A covariate may bear the name of a goal, and is then none.
        optional = [*GOALS, *COSTS, *IN_MEGAWATTS.values()]
        self._goals = [Column(name, "number", False) for name in optional if name not in spec.covariates]
        self._sent = [Column(name, "number", False) for name in spec.tariffs]
        self._sent += share_columns(spec, False) if spec.tariff else []
        self._group = [Column(spec.group, "text", True, groups)] if spec.group else []
        measured = [Column(name, "number", False) for name in spec.covariates]
        self._readings = [self._time, *load_columns(spec), *measured, *self._sent, *self._group]

    def _ahead(self, source: Any, columns: list[Column], end: int) -> tuple[TimedRows, np.ndarray, np.ndarray]:
        spec = self.spec
        rows = read_rows(source, [self._time, *self._covariates, *columns], spec, [spec.time])
        numbers, covariates = place(rows, spec, self.grid, end), rows.table(spec.covariates)
        if numbers[0] < 0:
            rows.refuse(numbers < 0, "it lies before the history. Correct the date.")
        if np.count_nonzero(covariates != covariates):
            for name in spec.covariates:
                rows.refuse(np.isnan(rows.columns[name]), f"{name!r} is empty. Give its forecast.")
        return rows, numbers, covariates

    def outlook(self, source: Any, end: int) -> tuple[TimedRows, np.ndarray, np.ndarray, np.ndarray | None]:
        """Periods to forecast: their rows, covariates and any shares to assume."""
        rows, numbers, covariates = self._ahead(source, self._sent, end)
        return rows, numbers, covariates, given_shares(rows, self.spec)

    def periods(self, source: Any, end: int) -> Periods:
        rows, numbers, covariates = self._ahead(source, self._goals, end)
        for name, total in IN_MEGAWATTS.items():
            if total in rows.columns and total not in self.spec.covariates:
                if not self.spec.customers:
                    raise InputError(
                        f"{rows.name}: {total!r} needs `customers` in the spec. Add it with `track update`."
                    )
                take_totals(rows, name, total, self.spec.megawatts(self.grid.period))
        named = [name for name in GOALS if name in rows.columns and name not in self.spec.covariates]
        if not named:
            raise InputError(f"{rows.name}: there is no column 'target'. Add it, or one of {listing(GOALS[1:])}.")
        value, kinds = np.zeros(len(numbers)), np.zeros(len(numbers), int)
        for name in named:
            given = rows.columns[name] == rows.columns[name]
            if len(named) > 1:
                rows.refuse(given & (kinds > 0), f"it has more than one of {listing(named)}. Leave the others empty.")
            value[given], kinds[given] = rows.columns[name][given], 1 + GOALS.index(name)
        _check_fractions(rows)
        costed = named[-1] not in TARGETS or not rows.columns.keys().isdisjoint(COSTS)
        return Periods(rows, numbers, covariates, value, kinds, _linear_costs(rows, kinds) if costed else None)

    def readings(self, source: Any, end: int, by_meter: bool) -> Readings:
        """With `by_meter`, a column of customers is read too, if there is one."""
        spec, columns = self.spec, self._readings
        key = [spec.time, *([spec.group] if spec.group else [])]
        if by_meter and CUSTOMER in (title.casefold() for title in read_header(source, spec, columns)):
            columns, key = [*columns, Column(CUSTOMER, "text")], [CUSTOMER, spec.time]
        rows = read_rows(source, columns, spec, key)
        if len(rows.stamps) > 1 and rows.stamps[-1] > self.grid.times(np.array(end + self.grid.per_day)) * 10**6:
            beyond = rows.stamps > self.grid.times(np.array(end)) * 10**6
            rows.leave_out(stray_times(rows.stamps // 10**6) & beyond, "a stray date", where=True)
        numbers = place(rows, spec, self.grid, end)
        if numbers[0] < 0:
            rows.leave_out(numbers < 0, "before the history")
            numbers = numbers[numbers >= 0]
        group = rows.columns[spec.group].astype(int) if spec.group else np.zeros(len(numbers), int)
        if spec.customers:
            take_load(rows, spec, spec.megawatts(self.grid.period) * self.weight[group])
        bare = len(rows.columns) == 1
        covariates = None if bare or not rows.columns.keys() & spec.covariates else rows.table(spec.covariates)
        return Readings(
            rows, numbers, group, rows.columns[spec.load], covariates, None if bare else given_shares(rows, spec)
        )


def _check_fractions(rows: TimedRows) -> None:
    if (relative := rows.columns.get("relative_target")) is not None:
        rows.refuse(np.abs(relative) > 1, "'relative_target' is a fraction from -1 to 1: write 0.05 for 5%.")
    if (smooth := rows.columns.get("smooth")) is not None:
        rows.refuse((smooth < 0) | (smooth > 1), "'smooth' runs from 0, the baseline, to 1, a flat day. Correct it.")
        alone = np.count_nonzero(smooth >= 0) == 1
        rows.refuse((smooth > 0) & alone, "one period alone cannot be smoothed. Decide the day at once.")


def _linear_costs(rows: TimedRows, kinds: np.ndarray) -> Float[np.ndarray, "periods 2"] | None:
    """None for squared error. Losses in squared load, in money and in load over a cap cannot be added up."""
    costs = rows.table(COSTS)
    targeted, given = (kinds > 0) & (kinds <= len(TARGETS)), ~np.isnan(costs)
    rows.refuse(targeted & (given[:, 0] != given[:, 1]), f"it has only one of {listing(COSTS)}. Give both.")
    rows.refuse(targeted & (costs.sum(axis=1) <= 0), f"{listing(COSTS)} must sum to more than 0. Correct them.")
    units = np.where(targeted, given[:, 0], kinds)
    rows.refuse(
        (kinds > 0) & (units != units[(kinds > 0).argmax()]),
        "its kind of goal is not that of the first row with one, and the two cannot be weighed against each other. "
        "Decide each kind in a request of its own.",
    )
    return np.nan_to_num(costs) if kinds.max() > len(TARGETS) or (given[:, 0] & targeted).any() else None
