"""The differences between two sets of settings, and plans and trials as they are on disk."""

from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, NoRows, read_table
from trimtab.tune.data.current import read_current
from trimtab.tune.data.handover import RolloutRecord
from trimtab.tune.data.history import positions
from trimtab.tune.data.moments import local
from trimtab.tune.evaluation.trials.totals import same_values
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.spec.schema import Spec


def list_changes(spec: Spec, units: list[str], old: np.ndarray, new: np.ndarray) -> pl.DataFrame:
    """Text columns `unit`, `knob`, `old` and `new`, in the order of the units and knobs."""
    unit, knob = np.nonzero(differs(new, old))

    def texts(settings: np.ndarray) -> pl.Series:
        columns = spec.space.to_frame(settings)
        cells = pl.concat(
            each if each.dtype == pl.String else each.cast(pl.String).str.strip_suffix(".0") for each in columns
        )
        return cells.gather(knob * len(units) + unit)

    names = {"unit": pl.Series(units).gather(unit), "knob": pl.Series(spec.space.names).gather(knob)}
    return pl.DataFrame({**names, "old": texts(old), "new": texts(new)})


@dataclass(frozen=True)
class StoredPlan:
    """A plan or a trial as its folder has it now."""

    record: RolloutRecord
    settings: Float[np.ndarray, "units knobs"]
    notes: list[str]


def read_planned(table: Path, record: RolloutRecord) -> StoredPlan:
    """The file may have been edited. A unit is kept as it is if it has no row, the status `kept` or the arm `hold`."""
    spec, fleet = record.spec, record.fleet
    values, given = read_current(table, spec, fleet, spec.for_output())
    settings = np.where(given, values, fleet.current)
    words = {"status": ["changed", "kept"], "arm": ["plan", "hold"]}
    columns = [Column(spec.unit_name, "text"), *(Column(name, "text", False, each) for name, each in words.items())]
    marks = read_table(table, columns, spec.for_output(), [spec.unit_name]).frame
    unit = positions(marks[spec.unit_name], fleet.units)
    if len(strangers := marks[spec.unit_name].filter(unit < 0)):
        raise InputError(f"{table}: the plan was not made for {listing(strangers, 3)}. Correct or remove those rows.")
    vetoed = np.zeros(len(settings), bool)
    for name in words.keys() & marks.columns:
        vetoed[unit] |= (marks[name] != words[name][0]).fill_null(True).to_numpy()
    if "arm" in marks.columns:
        check_arms(table, record, marks[spec.unit_name], marks["arm"])
    overruled = [fleet.units[each] for each in np.flatnonzero(vetoed & differs(settings, fleet.current).any(axis=1))]
    notes = [f"{table}: vetoed, so kept whatever values the row has: {listing(overruled, 5)}."] * bool(overruled)
    settings[vetoed] = fleet.current[vetoed]
    check_legal(table, record, settings)
    return StoredPlan(record, settings, notes)


def read_nights(table: Path, record: RolloutRecord) -> dict[str, Float[np.ndarray, "units knobs"]]:
    """A schedule's settings by date, and last those of the start again. It may have been edited."""
    spec, fleet = record.spec, record.fleet
    columns = [Column(spec.time, "time"), Column(spec.unit_name, "text"), *spec.space.columns()]
    frame = read_table(table, columns, spec.for_output(), [spec.time, spec.unit_name]).frame.sort(spec.time)
    nights, settings = {}, fleet.current
    for rows in frame.partition_by(spec.time):
        values, given = read_current(rows, spec, fleet, spec.for_output())
        night, before, settings = (
            local(rows[spec.time].dt.epoch("s")[0], spec),
            settings,
            np.where(given, values, settings),
        )
        for origin in (fleet.current, before):
            check_legal(table, replace(record, fleet=replace(fleet, current=origin)), settings)
        nights[f"{night:%Y-%m-%dT%H%M}"] = settings
    return nights | {f"{night + timedelta(1):%Y-%m-%dT%H%M}": fleet.current}


def check_legal(table: Path, record: RolloutRecord, settings: np.ndarray) -> None:
    spec, fleet, allowed = record.spec, record.fleet, Allowed(record.spec, record.fleet)
    if illegal := [fleet.units[unit] for unit in np.flatnonzero(~allowed.is_legal(settings))]:
        raise InputError(
            f"{table}: the spec does not allow the setting of {listing(illegal, 5)}{allowed.breach(settings)}. "
            "Undo the edit, or change the spec and plan again. "
            "Units that share a knob, or a constraint's sum, may have to change together."
        )
    if spec.max_changes is not None and allowed.changed(settings).sum() > spec.max_changes:
        raise InputError(f"{table}: it changes more units than max_changes, {spec.max_changes:,}. Undo the edit.")


def check_arms(table: Path, record: RolloutRecord, units: pl.Series, arms: pl.Series) -> None:
    """Refuse arms that differ from the lot in a trial's record."""
    if record.arms is None:
        return
    unit = positions(units, record.fleet.units)
    if len(moved := units.filter((unit < 0) | (record.arms[unit] != (arms == "plan").fill_null(False).to_numpy()))):
        raise InputError(
            f"{table}: the arm of {listing(moved, 3)} is not the one that was drawn by lot. Restore it. To spare a "
            "unit, veto it in plan.csv and draw the trial again. For units picked by hand, use `tune assess`."
        )


def is_as_planned(folder: Path, plan: StoredPlan) -> bool:
    """Whether the settings are still those that the folder's gains were estimated for."""
    spec, fleet, file = plan.record.spec, plan.record.fleet, folder / "explain.csv"
    made = fleet.current.copy()
    try:
        listed = read_table(file, [Column(name, "text") for name in ("unit", "knob", "new")], spec.for_output()).frame
    except InputError as error:
        return isinstance(error, NoRows) and not differs(plan.settings, made).any()
    for knob, name in enumerate(spec.space.names):
        rows = listed.filter(knob=name)
        new = rows["new"] if spec.space.unordered[knob] else rows["new"].cast(pl.Float64, strict=False)
        made[positions(rows["unit"], fleet.units), knob] = spec.space.encode(knob, new)
    return bool(same_values(plan.settings, made).all())
