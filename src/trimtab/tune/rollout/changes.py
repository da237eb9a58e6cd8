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
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.given import check_legal, read_given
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
    """A plan's or a trial's table, which may have been edited."""
    spec, given = record.spec, read_given(table, record.spec, record.fleet)
    if record.arms is not None:
        columns = [Column(spec.unit_name, "text"), Column("arm", "text", values=["plan", "hold"])]
        check_arms(table, record, *read_table(table, columns, spec.for_output(), [spec.unit_name]).frame)
    return StoredPlan(record, *given)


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
            check_legal(table, spec, replace(fleet, current=origin), settings)
        nights[f"{night:%Y-%m-%dT%H%M}"] = settings
    return nights | {f"{night + timedelta(1):%Y-%m-%dT%H%M}": fleet.current}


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
