"""Rows that share a key: exact duplicates, contradictions, and the hour that autumn has twice."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW
from trimtab.io.tables.names import quote
from trimtab.io.zones import iso_text

LATEST = "\0latest"  # the second instant at which the clock showed a row's time
_AT = "\0at"


def settle_doubles(
    rows: pl.LazyFrame, key: Sequence[str], time: str | None, zone: str, left_out: Counter[str]
) -> pl.LazyFrame:
    """`rows` in their order, with one for each key. Only the doubled rows are ever all in memory."""
    digest = pl.struct(*key).hash()
    digests = rows.select(digest).collect().to_series().to_numpy(writable=True)
    digests.sort()
    doubled = np.unique(digests[1:][digests[1:] == digests[:-1]])
    if not len(doubled):
        return rows
    rows = rows.with_row_index(_AT)
    doubles = rows.filter(digest.is_in(pl.Series(doubled).implode())).collect()
    values = [name for name in doubles.columns if name not in (FILE, ROW, LATEST, _AT)]
    if time and zone != "UTC":
        passes = _autumn_passes(doubles, rows, key, values, time, len(doubles) > len(digests) / 2)
        left_out["in the hour that daylight saving doubles, in no order that tells which"] += passes.null_count()
        later = pl.col(_AT).is_in(doubles[_AT].filter(passes).implode())
        moved = pl.when(later).then(pl.col(LATEST)).otherwise(pl.col(time)).alias(time)
        rows = rows.with_columns(moved) if passes.any() else rows
        settled = doubles.with_columns(moved).filter(passes.is_not_null())
    else:
        settled = doubles
    kept = settled.filter(pl.struct(*values).is_first_distinct())
    left_out["an exact duplicate"] += len(settled) - len(kept)
    _refuse_contradictions(kept, key, values, zone)
    return rows.filter(~pl.col(_AT).is_in(doubles.join(kept, on=_AT, how="anti")[_AT].implode())).drop(_AT)


def _autumn_passes(
    doubles: pl.DataFrame,
    rows: pl.LazyFrame,
    key: Sequence[str],
    values: Sequence[str],
    time: str,
    mostly_copies: bool,
) -> pl.Series:
    """For each doubled row, whether it belongs to the clock's second pass, or null where nothing tells."""
    twice = pl.col(LATEST) != pl.col(time)
    if not doubles.select(twice.any()).item():
        return pl.repeat(False, len(doubles), eager=True)
    step = pl.col(time).cast(pl.Int64).diff()
    forward = rows.select((step > 0).sum() / (step != 0).sum()).collect().item()
    keys, row = [pl.col(name) for name in key], pl.struct(*values)
    versions = row.n_unique().over(keys)
    is_first_version = (row == row.first()).over(keys)
    if forward >= 2 / 3:
        differing = ~is_first_version
    elif forward <= 1 / 3:
        differing = is_first_version
    else:
        differing = pl.lit(None, pl.Boolean)
    # A tariff is often the same in both passes. Where the whole table is there twice, equal rows are only copies.
    equal = (pl.int_range(pl.len()).over(keys) == 1) & (not mostly_copies)
    passes = pl.when(~twice).then(False).when(versions == 1).then(equal).when(versions == 2).then(differing)
    return doubles.select(passes.otherwise(False)).to_series()


def _refuse_contradictions(rows: pl.DataFrame, key: Sequence[str], values: Sequence[str], zone: str) -> None:
    keys = pl.struct(*key)
    clashes = rows.filter(keys.is_duplicated())
    if clashes.is_empty():
        return
    pair = clashes.filter(keys == keys.first()).head(2)
    times = pair.select(*key).select(pl.selectors.datetime()).head(1)
    shown = (iso_text(pl.col(each), zone).str.replace("T", " ").alias(each) for each in times.columns)
    first, second = pair.with_columns(shown).rows(named=True)
    name = next(name for name in values if first[name] != second[name])
    what = " and ".join(f"{each} {quote(str(first[each]))}" for each in key)
    other = "" if first[FILE] == second[FILE] else f"{second[FILE]}, "
    at_clock_change = zone == "UTC" and any(time[0].isoweekday() == 7 and time[0].hour < 4 for time in times)
    raise InputError(
        f"{first[FILE]}, row {first[ROW]} and {other}row {second[ROW]}: both are for {what}, but {quote(name)} is "
        f"{quote(first[name])} in one and {quote(second[name])} in the other. Remove the wrong row."
        + (" If these are local times, set `timezone` in the spec." if at_clock_change else "")
    )
