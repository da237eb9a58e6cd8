"""Guessing what the files beside a log hold: snapshots of settings, a change log, or static facts."""

import os
import re
from dataclasses import dataclass, field

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, squash
from trimtab.io.tables.read import NoRows, read_all, read_header
from trimtab.io.tables.spec import CommonSpec
from trimtab.tune.rollout.drafting.roles import is_identifier

_WEIGHT = re.compile("weight|overlap|count|handover|att|succ|^(pm)?ho", re.IGNORECASE)
_CHANGE_COLUMNS = {
    "knob": re.compile("(knob|param|parameter|attribute|setting)(name)?"),
    "value": re.compile("value|new|newvalue"),
    "old": re.compile("(old|previous)(value)?"),
}


@dataclass
class SettingsRoles:
    snapshots: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # by the key of [settings] that names each
    values: dict[str, list[pl.Series]] = field(default_factory=dict)  # by knob

    def seen(self, knob: str) -> pl.Series:
        """Numbers where all of the knob's values are, and otherwise text."""
        texts = pl.concat(each.drop_nulls().unique().cast(pl.String).alias(knob) for each in self.values[knob])
        numbers = texts.cast(pl.Float64, strict=False)
        return texts if numbers.has_nulls() else numbers


def unit_column(frame: pl.DataFrame, units: pl.Series, name: str) -> str:
    """The column that has most of the log's units."""
    known = {cells.name: cells.unique().is_in(units.implode()).sum() for cells in frame if cells.dtype == units.dtype}
    if not any(known.values()):
        raise InputError(
            f"{name}: no column has the log's units ({listing(units.sort(), 3)}). Name them alike in both."
        )
    return max(known, key=lambda column: (column == units.name, known[column]))


def guess_neighbours(file: str | os.PathLike[str], units: pl.Series, options: CommonSpec) -> dict[str, str]:
    """The keys of `[neighbours]`. Of the two columns that name units, the earlier is the one acted on."""
    table = read_all(file, options)
    frame = table.frame
    if {"unit", "neighbour"} <= set(frame.columns):
        keys = {"unit": "unit", "neighbour": "neighbour"}
    else:
        one = unit_column(frame, units, table.name)
        pair = sorted([one, unit_column(frame.drop(one), units, table.name)], key=frame.columns.index)
        keys = dict(zip(("unit", "neighbour"), pair, strict=True))
    for cells in frame.drop(keys.values()):
        if cells.dtype == pl.Datetime:
            keys.setdefault("time", cells.name)
        elif cells.dtype == pl.Float64 and _WEIGHT.search(cells.name) and not is_identifier(cells.name):
            keys.setdefault("weight", cells.name)
    return keys


def guess_settings(files: list[str], units: pl.Series | None, options: CommonSpec, date: str | None) -> SettingsRoles:
    roles = SettingsRoles()
    for file in files:
        header = read_header(file, options)
        named = {key: name for key, form in _CHANGE_COLUMNS.items() for name in header if form.fullmatch(squash(name))}
        is_changes = {"knob", "value"} <= named.keys()
        (roles.changes if is_changes else roles.snapshots).append(file)
        roles.columns |= named if is_changes else {}
        try:
            table = read_all(file, options)
        except NoRows:
            if is_changes:
                continue
            raise
        frame, times = table.frame, [cells.name for cells in table.frame if cells.dtype == pl.Datetime]
        prefix = "" if is_changes else "snapshot_"
        if date and not is_changes:
            roles.columns["date"] = date
        elif times:
            roles.columns[f"{prefix}time"] = times[0]
        else:
            raise InputError(
                f"{table.name}: no column reads as a time. For a dump, give its date with --settings-date."
            )
        if units is not None:
            roles.columns[f"{prefix}unit"] = unit_column(frame, units, table.name)
        if is_changes:
            for (knob,), rows in frame.drop_nulls(named["knob"]).group_by(named["knob"], maintain_order=True):
                roles.values.setdefault(str(knob), []).extend(rows[named[key]] for key in named.keys() - {"knob"})
        else:
            for cells in frame.drop(*times, roles.columns.get("snapshot_unit", ""), strict=False):
                if cells.count():
                    roles.values.setdefault(cells.name, []).append(cells)
    for key in ("unit", "time"):
        if (name := roles.columns.get(f"snapshot_{key}")) and roles.columns.setdefault(key, name) == name:
            del roles.columns[f"snapshot_{key}"]
    return roles
