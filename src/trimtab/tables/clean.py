"""The short way for a small frame that needs no mending, as a live loop sends one each period."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from trimtab.tables.columns import MISSING, Column
from trimtab.tables.limits import MAX_SPAN_YEARS
from trimtab.tables.spec import CommonSpec
from trimtab.tables.times import UTC

_SMALL = 2_000
_WALL = pl.Datetime("us")


def take_clean(
    frame: pl.DataFrame, columns: Sequence[Column], options: CommonSpec, key: Sequence[str]
) -> pl.DataFrame | None:
    """What the full reader would give, without a single query, or None if there is anything to look into."""
    if not 0 < frame.height <= _SMALL:
        return None
    held = {cells.name: cells for cells in frame.get_columns()}
    taken, keys = {}, []
    for asked in columns:
        cells = held.get(asked.name)
        if cells is None:
            # An optional column could be there in another spelling, unless every column is spoken for.
            if asked.required or not held.keys() <= {each.name for each in columns}:
                return None
            continue
        kind = cells.dtype
        if asked.kind == "number" and (kind == pl.Float64 or kind.is_integer()):
            cells = cells if kind == pl.Float64 else cells.cast(pl.Float64)
            values = cells.to_list()
            clean = np.isfinite(sum(filter(None, values)))
        elif asked.kind == "time" and (kind == UTC or (kind == _WALL and options.timezone == "UTC")):
            values = cells.to_physical().to_list()
            clean = None not in values and max(values) - min(values) < MAX_SPAN_YEARS * 365 * 86400e6
            cells = cells if kind == UTC else cells.cast(UTC)
        elif asked.kind == "text" and kind == pl.String:
            values = cells.to_list()
            clean = set(values) <= set(asked.values) if asked.values is not None else all(map(_is_plain, set(values)))
        else:
            return None
        if not clean or (asked.name in key and None in values):
            return None
        taken[asked.name] = cells
        if asked.name in key:
            keys.append(values)
    if keys and len(set(zip(*keys, strict=True))) < frame.height:
        return None
    return pl.DataFrame(list(taken.values()))


def _is_plain(text: str | None) -> bool:
    return text is None or (
        text.isascii() and text.isprintable() and text == text.strip() and text.lower() not in MISSING
    )
