"""Entering readings in the ledger."""

from typing import NamedTuple

import numpy as np

from trimtab.screening import Fault
from trimtab.track.data.frames import CUSTOMER, TimedRows
from trimtab.track.data.history import check_length
from trimtab.track.data.live import Readings
from trimtab.track.data.plausibility import screen_history
from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import COUNTED
from trimtab.track.ledger.roster import held_out, identify
from trimtab.track.models.setup import TrackerSetup
from trimtab.track.models.state import BEYOND_BELIEF
from trimtab.track.models.timeline import Timeline
from trimtab.track.spec.clock import local_times
from trimtab.track.spec.schema import DAY


class Receipt(NamedTuple):
    """What became of the readings. `undecided` and `suspect` ones are among the other three."""

    new: int
    corrected: int
    repeated: int
    undecided: int  # of periods without a decision, taken as on the default tariff unless they named their shares
    suspect: int  # that cannot be real, or are so far from what was expected that they look like faults


def check_covariates(
    timeline: Timeline, source: TimedRows, rows: np.ndarray, values: np.ndarray, measured: bool
) -> None:
    """Refuse covariates in other units. An error code is refused in a forecast, and emptied in a measurement."""
    setup, known = timeline.setup, timeline.ledger.rows["covariates"]
    names, at = setup.spec.covariates, max(min(int(rows[0]), len(known)) - 1, 0)
    last, when = known[at], np.array(at)
    if np.count_nonzero(last != last):
        distance = np.where(np.isnan(known), np.inf, np.abs(np.arange(len(known)) - at)[:, None])
        when = distance.argmin(axis=0)
        last = known[when, np.arange(len(names))]
    if setup.plausible.steady(values, last):
        return
    days = np.abs(rows[:, None] - when) / setup.calendar.grid.per_day
    faults = setup.plausible.covariate_faults(names, values, last, days)
    for index in np.flatnonzero(faults.any(axis=0)):
        name, codes = names[index], faults[:, index] == Fault.CODE
        if not measured:
            source.refuse(codes, f"{name!r} is {values[codes.argmax(), index]:g}, an error code. Give its forecast.")
        elif codes.any():
            first = setup.calendar.grid.label(rows[codes.argmax()])
            source.left_out[f"{name!r} is an error code, first at {first}"], values[codes, index] = (
                int(codes.sum()),
                np.nan,
            )
        other = faults[:, index] == Fault.OTHER_UNITS
        source.refuse(
            other,
            f"{name!r} is {values[other.argmax(), index]:g}, and was last {last[index]:g}: it seems to be in other "
            "units than the history's, such as Fahrenheit for Celsius. Convert it or, if it is real, pass "
            "--trust-covariates.",
        )


def from_meters(timeline: Timeline, readings: Readings) -> Readings:
    """Readings of single customers, as the mean of each group and of those in it who were held out."""
    setup, source, groups = timeline.setup, readings.source, len(timeline.setup.sizes)
    names, meter = np.unique(source.columns[CUSTOMER].astype(str), return_inverse=True)
    cells, first, cell = np.unique(readings.rows * groups + readings.group, return_index=True, return_inverse=True)
    rows, group = np.divmod(cells, groups)
    share = np.nan_to_num(timeline.ledger.get(rows[0], rows[-1] + 1)["held_out"][rows - rows[0]])
    day = local_times(setup.calendar.grid.times(rows), setup.spec.local_zone) // DAY
    control = held_out(identify(names.tolist())[meter], setup.seed, day[cell], share[cell]) | (share[cell] == 0)
    faulty = setup.plausible.meter_faults(readings.load, readings.group)
    source.left_out |= {f"a meter's {setup.spec.load!r} cannot be real": int(faulty.sum())} if faulty.any() else {}
    load = np.where(faulty, np.nan, readings.load)

    def mean(values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        among = among & (values == values)
        count = np.bincount(cell, among, len(cells))
        return np.bincount(cell, np.where(among, values, 0), len(cells)) / np.where(count, count, np.nan)

    few = 2 * np.bincount(cell, load == load) < setup.listed * setup.model.weight[group]
    source.left_out |= (
        {"in a period when under half of their group reported": int(few[cell].sum())} if few.any() else {}
    )
    covariates, shares = (
        None if table is None else np.column_stack([mean(column) for column in table.T])
        for table in (readings.covariates, readings.shares)
    )
    source.stamps = source.stamps[first]
    means = (np.where(few, np.nan, values) for values in (mean(load), mean(load, control)))
    return Readings(source, rows, group, next(means), covariates, shares, next(means))


def enter_readings(timeline: Timeline, readings: Readings) -> Receipt:
    """Each given value replaces the ledger's; an empty cell changes nothing."""
    if not len(readings.rows):
        return Receipt(0, 0, 0, 0, 0)
    ledger, setup, load, group = timeline.ledger, timeline.setup, readings.load, readings.group
    begin, end = int(readings.rows[0]), int(readings.rows[-1]) + 1
    records, at = ledger.get(begin, end), readings.rows - begin
    before, read = records["reading"][at, group], load == load
    faults = setup.plausible.load_faults(load, group)
    total = int(np.count_nonzero(read))
    given = slice(None) if total == len(load) else read
    cells = (at[given], group[given])
    records["reading"][cells], records["load"][cells] = load[given], np.where(faults, np.nan, load)[given]
    if readings.control is not None:
        records["control"][cells] = readings.control[given]
    if readings.covariates is not None:
        sums, count = np.zeros((2, *records["covariates"].shape))
        np.add.at(sums, at, np.nan_to_num(readings.covariates))
        np.add.at(count, at, ~np.isnan(readings.covariates))
        np.divide(sums, count, out=records["covariates"], where=count > 0)
    if readings.shares is not None:
        named = ~np.isnan(readings.shares[:, 0])
        records["shares"][at[named], group[named]] = readings.shares[named]
        _charge(setup, records, np.unique(at[named & (readings.rows >= setup.history_rows)]))

    expected, std = records["expected"][cells], records["std"][cells]
    if begin < setup.history_rows:
        faults[readings.rows < setup.history_rows] = Fault.NONE
        changed = _correct_history(timeline, readings.source, begin, records)
    else:
        changed = timeline.put(begin, records)
    if changed:
        if total:
            ledger.read_until = max(ledger.read_until, int(readings.rows[given][-1]) + 1)
        timeline.settle()
    if total < len(load):
        readings.source.left_out[f"no {setup.spec.load!r}"] = len(load) - total
    for fault in np.unique(faults[faults > 0]) if np.count_nonzero(faults) else ():
        first = setup.calendar.grid.label(readings.rows[faults == fault][0])
        readings.source.left_out[f"{setup.spec.load!r} is {Fault(fault).reason}, first at {first}"] = int(
            (faults == fault).sum()
        )
    before, load = before[given], load[given]
    suspect = np.logical_or(np.abs(load - expected) > BEYOND_BELIEF * std, faults[given])
    undecided = np.isnan(expected[readings.rows[given].searchsorted(setup.history_rows) :])
    counts = [int(np.count_nonzero(each)) for each in (np.isnan(before), before == load, undecided, suspect)]
    return Receipt(counts[0], total - counts[0] - counts[1], *counts[1:])


def _charge(setup: TrackerSetup, records: np.ndarray, at: np.ndarray) -> None:
    """What was really sent is spent. A period that no one decided earns an allowance only if it steered."""
    counted = records["tally"][at, COUNTED] > 0
    steered = (records["shares"][at, :, setup.spec.default_index] < 1).any(axis=1)
    old, new = records[at[counted]], records[at[steered & ~counted]]
    budgets.spend(setup.spec, old, setup.model.size)
    budgets.book(setup.spec, new, setup.model.size, setup.willing)
    records[at[counted]], records[at[steered & ~counted]] = old, new


def _correct_history(timeline: Timeline, source: TimedRows, begin: int, records: np.ndarray) -> bool:
    """Where the history changes, it is screened and fitted again."""
    ledger, setup = timeline.ledger, timeline.setup
    rows = ledger.get(0, max(ledger.length, begin + len(records)))
    history = [rows[name][: setup.history_rows].tobytes() for name in ("covariates", "shares", "reading")]
    records["load"][: setup.history_rows - begin] = rows["load"][begin : setup.history_rows][: len(records)]
    rows[begin : begin + len(records)] = records
    if history != [rows[name][: setup.history_rows].tobytes() for name in ("covariates", "shares", "reading")]:
        setup, left_out = refit(setup, rows, f"{source.name}, with the rest of the history")
        source.left_out |= left_out
        timeline.replace_setup(setup, relearn=True)
    return timeline.put(0, rows)


def refit(setup: TrackerSetup, rows: np.ndarray, name: str) -> tuple[TrackerSetup, dict[str, int]]:
    """Screen a whole ledger's rows in place, and fit on those of the history."""
    past, later, grid = rows[: setup.history_rows], rows[setup.history_rows :], setup.calendar.grid
    screened = screen_history(name, setup.spec, grid, setup.groups, past["covariates"], past["shares"], past["reading"])
    check_length(name, setup.groups, screened.load, grid.per_day)
    past["covariates"], past["load"] = screened.covariates, screened.load
    setup, reading = setup.fit(past), later["reading"]
    faults = setup.plausible.load_faults(reading.ravel(), np.tile(np.arange(reading.shape[1]), len(reading)))
    later["load"] = np.where(faults.reshape(reading.shape), np.nan, reading)
    return setup, screened.left_out
