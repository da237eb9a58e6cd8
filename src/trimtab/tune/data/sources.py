"""Opening a log, whether it is a table or counter files, with the columns that the spec needs."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.files import find_files
from trimtab.io.tables.read import Column, Table, scan_table
from trimtab.io.tables.xml import is_xml
from trimtab.tune.spec.schema import Spec

ONLY_UNIT = "all"


@dataclass(frozen=True)
class Source:
    table: Table[pl.LazyFrame]
    period: int | None = None  # given by counter files, whose rows are then stamped at their start


def named_files(source: Any) -> list[Path]:
    """The files of `source`, or nothing if it has a frame."""
    named = list(source) if isinstance(source, list | tuple) else [source]
    return find_files(named) if all(isinstance(each, str | Path) for each in named) else []


def xml_files(source: Any) -> list[Path]:
    """The files of `source` if they are XML, and otherwise nothing."""
    files = named_files(source)
    xml = [file for file in files if is_xml(file)]
    if xml and len(xml) < len(files):
        table = next(file for file in files if not is_xml(file))
        raise InputError(
            f"{xml[0]} is XML and {table} is a table, so they cannot be read as one. Give one kind, and name the "
            "other in the spec, under [settings] or [[counter_tables]]."
        )
    return xml


def open_rows(source: Any, columns: list[Column], spec: Spec, unit: str | None, time: str) -> Source:
    """Rows with one for each unit and time. The unit and time columns get the spec's own names."""
    key = [time] if unit is None else [unit, time]
    columns = [Column(time, "time"), *([Column(unit, "text")] if unit else []), *columns]
    period = None
    if files := xml_files(source):
        from trimtab.tune.data.vendors.pm_xml import read_counters

        wanted = [column.name for column in columns if column.name not in key]
        counters = read_counters(files, unit or spec.unit_name, time, wanted, spec.timezone, spec.xml_unit)
        name = str(files[0]) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        period, table = counters.period, scan_table(counters.frame, columns, spec, key, name=name)
        table.notes.extend(counters.notes)
        if counters.suspect:
            table.notes.append(f"{name}: {counters.suspect:,} values that are marked suspect were left out.")
    else:
        table = scan_table(source, columns, spec, key)
    frame = table.frame.rename({time: spec.time, **({unit: spec.unit_name} if unit else {})})
    if unit is None:
        frame = frame.with_columns(pl.lit(ONLY_UNIT).alias(spec.unit_name))
    return Source(Table(frame, table.left_out, table.notes, table.name), period)


def log_columns(spec: Spec, elsewhere: Collection[str]) -> list[Column]:
    """What the log itself must hold, where other files hold the columns in `elsewhere`."""
    taken = {spec.unit_name, *spec.knobs, *elsewhere}
    others = [Column(name, kind) for name, kind in spec.column_kinds().items() if name not in taken]
    return spec.space.columns(required=spec.settings is None) + others
