"""A log read with no spec, for drafting one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.files import find_files
from trimtab.io.tables.read import find_time_of_day, read_all
from trimtab.io.tables.spec import CommonSpec
from trimtab.tune.data.sources import xml_files

_ENOUGH_BYTES = 300_000_000


@dataclass(frozen=True)
class LogSample:
    frame: pl.DataFrame
    name: str
    unit: str | None  # the columns, where they were given or the format tells
    time: str | None
    keys: dict[str, Any]  # that a spec needs to read the log alike
    notes: list[str]
    part: str  # which files were read, if not all

    def extent(self, units: int) -> str:
        rows = len(self.frame)
        return f"Found {units:,} unit{'s' * (units != 1)} and {rows:,} row{'s' * (rows != 1)}{self.part}."


def read_sample(log: Any, options: CommonSpec, unit: str | None, time: str | None) -> LogSample:
    """Roles and values show in a part of a large log, spread over its files."""
    part = ""
    if all(isinstance(each, str | Path) for each in (log if isinstance(log, list | tuple) else [log])):
        paths = find_files(log)
        stride = 1 + sum(path.stat().st_size for path in paths) // _ENOUGH_BYTES
        log = paths[:: max(1, min(stride, len(paths) // 2))]
        part = f" in {len(log):,} of the {len(paths):,} files" if len(log) < len(paths) else ""
    if files := xml_files(log):
        from trimtab.tune.data.vendors.pm_xml import likely_class, read_counters

        unit, time = unit or likely_class(files[0]), time or "time"
        counters = read_counters(files, unit, time, None, options.timezone, None)
        kept = [
            cells
            for cells in counters.frame
            if cells.name in (unit, time) or (cells.dtype != pl.String and "[" not in cells.name)
        ]
        keys: dict[str, Any] = {"xml_unit": counters.template} if counters.template else {}
        return LogSample(pl.DataFrame(kept), str(files[0]), unit, time, keys, counters.notes, part)
    table, keys = read_all(log, options), {}
    frame = table.frame
    if not any(kind == pl.Datetime for kind in frame.dtypes):
        for note in (each for each in table.notes if "date_order" in each):
            raise InputError(f"{note} Here, pass --date-order.")
    if (pair := find_time_of_day(frame)) and time in (None, *pair):
        time, hour = pair
        hours = frame[hour].cast(pl.String)
        ends = hours.str.contains("^2400|^24([.:]|$)").any() and not hours.str.contains("^0+([.:]0+)*$").any()
        keys = {"time": list(pair)} | ({"stamp": "end"} if ends else {})
        table = read_all(log, options.model_copy(update={"time_of_day": hour, "stamp": keys.get("stamp", "start")}))
        frame = table.frame.drop(hour)
    return LogSample(frame, table.name, unit, time, keys, table.notes, part)
