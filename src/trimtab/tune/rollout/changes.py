"""The differences between two sets of settings, and plans and trials as they are on disk."""

from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.tune.data.current import read_current
from trimtab.tune.data.handover import Handover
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


def read_planned(table: Path, record: Handover) -> Float[np.ndarray, "units knobs"]:
    """A plan's or a trial's settings. The file may have been edited: a unit that it lacks is kept as it is."""
    spec, fleet = record.spec, record.fleet
    values, given = read_current(table, spec, fleet, spec.for_output())
    settings = np.where(given, values, fleet.current)
    allowed = Allowed(spec, fleet)
    if illegal := [fleet.units[unit] for unit in np.flatnonzero(~allowed.is_legal(settings))]:
        raise InputError(
            f"{table}: the spec does not allow the setting of {listing(illegal, 5)}. Undo the edit, or change the spec "
            "and plan again. Units that share a knob must change together."
        )
    if spec.max_changes is not None and allowed.changed(settings).sum() > spec.max_changes:
        raise InputError(f"{table}: it changes more units than max_changes, {spec.max_changes:,}. Undo the edit.")
    return settings
