"""Guessing what each column of a log is, from how it varies."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, squash, suggest
from trimtab.tune.data.rates import usual_period

_MOST_CHOICES = 30  # a text with more values is a name or a comment
_SAMPLE = 50_000
_UNIT = re.compile("cell|unit|link|sector|node|name|id$")
# A parameter that never changed looks like a fixed fact, and only its name tells them apart.
_PARAMETER = re.compile(
    "tilt|offset|hyst|threshold|timetotrigger|^ttt|priority|qrxlev|qqual|p0|pzero|^alpha$|^p[ab]$|(rs|tx|ref.*)power|^knob"
)
_IDENTIFIER = re.compile(
    r"(^|_)(id|pci|psc|tac|lac|rac|eci|nci|n?e?cgi|rsi|bsic|mcc|mnc|plmn|root_sequence(_index)?)$"
    r"|^(cell|site|sector|node|[eg]nb|[eg]nodeb|phys(ical)?(layer)?cell|nrp)(id|ci)$"
)


def is_identifier(name: str) -> bool:
    """Such a number names a thing and measures nothing, so a model could only overfit it."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    return _IDENTIFIER.search("_".join(words).lower()) is not None


@dataclass
class Roles:
    time: str
    unit: str | None
    knobs: list[str] = field(default_factory=list)
    static: list[str] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)


def guess_roles(frame: pl.DataFrame, name: str, unit: str | None = None, time: str | None = None) -> Roles:
    for given in (unit, time):
        if given is not None and given not in frame.columns:
            raise InputError(f"{name}: there is no column '{given}'.{suggest(given, frame.columns)}")
    times = [cells for cells in frame if cells.dtype == pl.Datetime]
    if time is None and not times:
        raise InputError(f"{name}: none of {listing(frame.columns)} reads as a date or a time. Name one with --time.")
    time = time or max(times, key=lambda cells: cells.n_unique()).name
    roles = Roles(time, unit or _guess_unit(frame, time, name))
    frame = frame.sort(*filter(None, [roles.unit, time]))
    units = frame[roles.unit].rle_id().cast(pl.Int64).to_numpy() if roles.unit else np.zeros(len(frame), int)
    is_daily = frame[time].dtype != pl.Datetime or usual_period(units, frame[time].dt.epoch("s").to_numpy()) > 72_000
    for cells in frame.drop(*filter(None, [roles.unit, time])):
        getattr(roles, _role(cells, units, is_daily)).append(cells.name)
    return roles


def _guess_unit(frame: pl.DataFrame, time: str, name: str) -> str | None:
    """The column that tells apart the rows of one time with the fewest values. A few doubled rows do not matter."""
    moments = frame[time].n_unique()
    sample = frame.filter(
        pl.col(time).is_in(frame[time].unique().sort().gather_every(1 + len(frame) // _SAMPLE).implode())
    )
    enough = 0.95 * sample.n_unique()
    single = sample[time].n_unique() >= enough and moments > 1
    candidates = []
    for position, cells in enumerate(sample.drop(time)):
        is_text, values = cells.dtype == pl.String, cells.n_unique()
        is_name = is_text or (cells.dtype == pl.Float64 and (cells == cells.round()).all() and not single)
        if is_name and (values == 1 or not single) and sample.select(time, cells.name).n_unique() >= enough:
            candidates.append((not is_text, values, not _UNIT.search(cells.name.lower()), position, cells.name))
    if not candidates and not single:
        raise InputError(
            f"{name}: no one column tells apart the rows of a time. Name the unit's column with --unit; where two "
            "columns make a unit, such as a site and a sector, join them into one."
        )
    return min(candidates)[-1] if candidates else None


def _role(cells: pl.Series, units: np.ndarray, is_daily: bool) -> str:
    known = cells.is_not_null().to_numpy()
    if cells.dtype == pl.Datetime or not known.any():
        return "unused"
    cells, units, is_text = cells.drop_nulls(), units[known], cells.dtype == pl.String
    follows = np.diff(units) == 0
    changes = np.count_nonzero((cells[1:] != cells[:-1]).to_numpy() & follows)
    if not is_text and not is_daily and changes > 0.15 * follows.sum():  # a knob is held
        return "counters"
    values = cells.n_unique()
    is_parameter = _PARAMETER.search(squash(cells.name)) is not None
    if not is_text and (cells.name.startswith("pm") or not (follows.any() or is_parameter)):
        return "counters"
    if not changes:
        return "knobs" if is_parameter else "static" if values > 1 else "unused"
    if is_text:
        return "knobs" if values <= _MOST_CHOICES else "unused"
    if is_daily:  # a knob may change with every row, but takes few values
        return "knobs" if values <= min(_MOST_CHOICES, len(cells) / 10) or changes < follows.sum() / 4 else "counters"
    # A counter that is mostly zero repeats too, but no more often than chance has it.
    codes = cells.rank("dense").to_numpy().astype(np.int64)
    pairs, count = np.unique(units * (values + 1) + codes, return_counts=True)
    rows = np.bincount(units)
    by_chance = len(codes) - (count**2 / rows[pairs // (values + 1)]).sum()
    return "knobs" if changes < 0.3 * by_chance else "counters"
