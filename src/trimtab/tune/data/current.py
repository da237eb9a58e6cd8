"""The live settings, from a table or a dump in bulk CM or RAML."""

from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec
from trimtab.tune.data.history import positions
from trimtab.tune.data.log import Fleet
from trimtab.tune.data.sources import xml_files
from trimtab.tune.spec.schema import Spec


def read_current(
    source: Any, spec: Spec, fleet: Fleet, options: CommonSpec | None = None, notes: list[str] | None = None
) -> tuple[Float[np.ndarray, "units knobs"], Bool[np.ndarray, "units knobs"]]:
    """Each unit's values, and which of them `source` gives. A given value is NaN if it is none of the choices."""
    name = "the current settings"
    if files := xml_files(source):
        from trimtab.tune.data.vendors.configuration import read_dump

        source, name = read_dump(files, spec, fleet), str(files[0])
    columns = [Column(spec.unit_name, "text", required=spec.unit is not None), *spec.space.columns()]
    table = read_table(source, columns, options or spec, key=[spec.unit_name], name=name)
    if spec.unit_name in table.frame.columns:
        names = table.frame[spec.unit_name]
    elif len(table.frame) == 1:
        names = pl.Series(fleet.units[:1])
    else:
        raise InputError(f"{table.name}: the spec has one unit, and this has {len(table.frame):,} rows. Keep one.")
    unit = positions(names, fleet.units)
    if (unit < 0).all():
        raise InputError(
            f"{table.name}: none of its units ({listing(names, 3)}) is one of {listing(fleet.units, 3)}. "
            "Name them as the log does."
        )
    frame = table.frame.filter(unit >= 0).select(spec.space.names)
    if notes is not None:
        notes += table.notes + spec.space.note_unlisted(frame, table.name)
    values, given = np.full(fleet.current.shape, np.nan), np.zeros(fleet.current.shape, bool)
    values[unit[unit >= 0]] = spec.space.from_frame(frame)
    given[unit[unit >= 0]] = frame.select(pl.all().is_not_null()).to_numpy()
    return values, given
