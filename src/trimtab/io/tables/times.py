"""A table's times as instants in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import Piece
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.tables.stamps import DAY, HOUR, faults, looks_like_time, parse_clocks, parse_stamps
from trimtab.io.tables.texts import as_text
from trimtab.io.zones import UTC, WALL, Span, from_wall, to_wall

__all__ = ["Instants", "convert_times", "looks_like_time"]


@dataclass(frozen=True)
class Instants:
    """Expressions for a piece's time column. The two differ only for wall clock times at a change of the clocks."""

    earliest: pl.Expr  # null for a time that the clock skipped
    latest: pl.Expr  # null only where the cell is missing
    wall_clock: bool  # no time has an offset


def convert_times(pieces: Sequence[Piece], name: str, options: CommonSpec) -> list[Instants]:
    """Column `name` of each piece, with the spec's `time_of_day` added where the piece has that column."""
    schemas = [piece.rows.collect_schema() for piece in pieces]
    dates, hours = {}, {}
    for at, schema in enumerate(schemas):
        kind = schema[name]
        if options.time_of_day and options.time_of_day in schema and options.time_of_day != name:
            hours[at] = as_text(options.time_of_day, schema[options.time_of_day])
        if zone := getattr(kind, "time_zone", None):
            if at in hours:
                dates[at] = to_wall(pl.col(name), zone).cast(pl.String)
        elif at in hours or kind not in (pl.Datetime, pl.Date):
            dates[at] = as_text(name, kind)
    if dates:
        # One file's 13/04 settles another's 03/04, so all are read together.
        stamps = parse_stamps(_distinct(pieces, dates), options)
        for texts, message in faults(stamps, options):
            _refuse(pieces, dates, texts, name, message)
        placed = _place_stamps(stamps.select("text", "wall", "offset", span=0), options)
    if hours:
        keys = {at: dates[at] + "\x1f" + hour for at, hour in hours.items()}
        joined = _place_stamps(_add_clocks(pieces, hours, keys, stamps, options), options)
    converted = []
    for at, schema in enumerate(schemas):
        if at in dates:
            converted.append(_look_up(keys[at], joined) if at in hours else _look_up(dates[at], placed))
        elif getattr(schema[name], "time_zone", None):
            instant = pl.col(name).dt.convert_time_zone("UTC").dt.cast_time_unit("us")
            converted.append(Instants(instant, instant, False))
        else:
            wall, span = pl.col(name).cast(WALL), (None, None)
            if options.timezone != "UTC":
                ticks = wall.dt.epoch("us")
                span = pieces[at].rows.select(first=ticks.min(), last=ticks.max()).collect().row(0)
            converted.append(Instants(*_place(wall, options, span=span), True))
    return converted


def _distinct(pieces: Sequence[Piece], texts: dict[int, pl.Expr]) -> pl.Series:
    parts = (pieces[at].rows.select(text=text.drop_nulls().unique()) for at, text in texts.items())
    return pl.concat(parts).unique().collect().to_series()


def _refuse(pieces: Sequence[Piece], cells: dict[int, pl.Expr], texts: pl.Series, name: str, message: str) -> None:
    for at, cell in cells.items() if len(texts) else ():
        where = cell.is_in(texts.implode())
        if pieces[at].rows.select(where.any()).collect().item():
            raise InputError(f"{pieces[at].first(where, name)} {message}")


def _look_up(text: pl.Expr, placed: pl.DataFrame) -> Instants:
    earliest, latest = (
        text.replace_strict(placed["text"], placed[name], default=None, return_dtype=UTC)
        for name in ("earliest", "latest")
    )
    return Instants(earliest, latest, not placed["offset"].count())


def _add_clocks(
    pieces: Sequence[Piece],
    hours: dict[int, pl.Expr],
    keys: dict[int, pl.Expr],
    stamps: pl.DataFrame,
    options: CommonSpec,
) -> pl.DataFrame:
    """Each pair of a date and a time of day, as a time on the `wall` and a `span` of real time after it."""
    name = options.time_of_day or ""
    clocks = parse_clocks(_distinct(pieces, hours), options)
    clock, date = pl.col("clock"), pl.col("wall")
    unread = clocks.filter(clock.is_null())["text"]
    _refuse(pieces, hours, unread, name, "is not a time of day. Write it like 18:30, or as an hour up to 24.")
    if options.stamp == "start" and not (clocks["clock"] == 0).any():
        last = clocks.filter(clock >= DAY)["text"]
        _refuse(pieces, hours, last, name, 'is the end of a day, so times mark ends. Set stamp = "end" in the spec.')
    parts = pl.col("text").str.split_exact("\x1f", 1).struct.rename_fields(["date", "hour"])
    pairs = (
        _distinct(pieces, keys)
        .to_frame()
        .with_columns(parts.struct.unnest())
        .join(stamps.select("wall", date="text", date_offset="offset"), on="date")
        .join(clocks.rename({"text": "hour"}), on="hour")
    )
    # Markets count the hours of a day that has 23 or 25. Others name them by the clock, and skip or repeat one.
    length = from_wall((date + DAY).cast(WALL), options.timezone) - from_wall(date.cast(WALL), options.timezone)
    length = length.dt.total_microseconds()
    last_end = clock.max().over(date) + HOUR * (options.stamp == "start")
    counted = pl.col("numbered") & (length != DAY) & (last_end == length)
    counted &= (length > DAY) | (clock.n_unique().over(date) == length // HOUR)
    late = pairs.filter((clock > DAY) & ~counted)["text"]
    _refuse(pieces, keys, late, name, f"is past the end of its day in {options.timezone}. Check `timezone`.")
    # "Hour ending 2" is the hour that begins at 1:00, also where the clocks change at 2:00.
    ending = pl.col("numbered") & (clock > 0) & (options.stamp == "end")
    span = pl.when(counted).then(clock).when(ending).then(HOUR).otherwise(0)
    whole = date % DAY != 0  # the date's cell has its time of day already
    return pairs.select(
        "text",
        wall=pl.when(whole).then(date).otherwise(date + clock - span),
        span=pl.when(whole).then(0).otherwise(span),
        offset=pl.coalesce("offset", "date_offset"),
    )


def _place_stamps(stamps: pl.DataFrame, options: CommonSpec) -> pl.DataFrame:
    wall, offset, span = pl.col("wall"), pl.col("offset"), pl.duration(microseconds="span")
    earliest, latest = _place(wall.cast(WALL), options, pl.col("span") == 0)
    fixed = (wall - offset).cast(UTC)
    return stamps.with_columns(earliest=fixed.fill_null(earliest) + span, latest=fixed.fill_null(latest) + span)


def _place(
    wall: pl.Expr, options: CommonSpec, as_stamped: pl.Expr | bool = True, span: Span = (None, None)
) -> tuple[pl.Expr, pl.Expr]:
    """The earliest and the latest instant at which the spec's clock shows `wall`."""
    zone = options.timezone
    if zone == "UTC":
        return wall.cast(UTC), wall.cast(UTC)
    earliest, latest = (from_wall(wall, zone, late, span) for late in (False, True))
    exists = earliest <= latest
    if options.stamp == "end":  # a period can end at the very moment that the clock jumps from
        before = wall - pl.duration(microseconds=1)
        exists |= (from_wall(before, zone, False, span) <= from_wall(before, zone, True, span)) & as_stamped
    return pl.when(exists).then(earliest), pl.max_horizontal(earliest, latest)
