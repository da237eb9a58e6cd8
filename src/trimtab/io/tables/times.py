"""Dates and times, however they are spelled, as instants in UTC."""

import re
from collections.abc import Sequence

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import MISSING_UNLESS_NAME, Piece
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.tables.texts import as_text

UTC = pl.Datetime("us", "UTC")
_WALL = pl.Datetime("us")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:[-/.,] ?| )(?P<c>[0-9]{1,4})"
    r"(?:(?:t|,? +|_)(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<part>[0-9]+))?)?)?"
    r" ?(?P<half>am|pm)?)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?$"
)
_COMPACT = r"^((?:19|2[0-9])[0-9]{2})([01][0-9])([0-3][0-9])"
_EXCEL_DAY_OF_1970 = 25569


def convert_times(pieces: Sequence[Piece], name: str, options: CommonSpec) -> list[tuple[pl.Expr, pl.Expr]]:
    """For each piece, the column in UTC and whether a row was written on the wall clock, with no offset.

    A time that the clock skipped is null, and one that it passed twice is the earlier of the two.
    """
    kinds = [piece.rows.collect_schema()[name] for piece in pieces]
    spelled = {at: as_text(name, kind) for at, kind in enumerate(kinds) if kind not in (pl.Datetime, pl.Date)}
    if spelled:
        # One file's 13/04 settles another's 03/04, so all are read together.
        distinct = pl.concat(pieces[at].rows.select(text=text.drop_nulls().unique()) for at, text in spelled.items())
        parsed = _parse(distinct.unique().collect(), options)
        for fault, message in _faults(parsed, options):
            for at, text in spelled.items() if len(fault) else ():
                where = text.is_in(fault.implode())
                if pieces[at].rows.select(where.any()).collect().item():
                    raise InputError(f"{pieces[at].first(where, name)} {message}")
    converted = []
    for at, kind in enumerate(kinds):
        if at in spelled:
            converted.append(
                (
                    spelled[at].replace_strict(parsed["text"], parsed["time"], default=None, return_dtype=UTC),
                    spelled[at].replace_strict(parsed["text"], parsed["on_wall"], default=False),
                )
            )
        elif getattr(kind, "time_zone", None):
            converted.append((pl.col(name).dt.convert_time_zone("UTC").dt.cast_time_unit("us"), pl.lit(False)))
        else:
            converted.append((_from_wall(pl.col(name).cast(_WALL), options), pl.col(name).is_not_null()))
    return converted


def looks_like_time(text: str) -> bool:
    return bool(re.match(_STAMP, text.lower()) or re.fullmatch(r"[0-9][0-9tz:.,+ -]*", text.lower()))


def _from_wall(wall: pl.Expr, options: CommonSpec) -> pl.Expr:
    """The instant that the spec's clock shows as `wall`."""
    if options.timezone == "UTC":
        return wall.cast(UTC)

    def place(time: pl.Expr) -> pl.Expr:
        zoned = time.dt.replace_time_zone(options.timezone, ambiguous="earliest", non_existent="null")
        return zoned.dt.convert_time_zone("UTC")

    tick = pl.duration(microseconds=1)
    # A period can end at the very moment that the clock jumps from.
    return pl.coalesce(place(wall), place(wall - tick) + tick) if options.stamp == "end" else place(wall)


def second_pass(time: pl.Expr, zone: str) -> pl.Expr:
    """The last instant at which the clock shows what it shows at `time`."""
    wall = time.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return wall.dt.replace_time_zone(zone, ambiguous="latest").dt.convert_time_zone("UTC")


def _parse(distinct: pl.DataFrame, options: CommonSpec) -> pl.DataFrame:
    clean = pl.col("text").str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    stamp = (
        pl.col("clean")
        .str.replace(_COMPACT + "$", "$1-$2-$3")
        .str.replace(_COMPACT + r"[t .]?([0-2][0-9]):?([0-5][0-9]):?([0-5][0-9])", "$1-$2-$3 $4:$5:$6")
        .str.replace(_COMPACT + r"[t .]?([0-2][0-9]):?([0-5][0-9])([z+-].*)?$", "$1-$2-$3 $4:$5$6")
    )
    fields = distinct.with_columns(clean=clean).filter(~pl.col("clean").is_in([*MISSING_UNLESS_NAME, "-"]))
    fields = fields.with_columns(fields=stamp.str.extract_groups(_STAMP)).unnest("fields")

    def whole(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    def month_named(name: str) -> pl.Expr:
        return pl.col(name).replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int64)

    def date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        return pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False, cache=False)

    size = pl.col("c").str.len_bytes()
    year = pl.when(size == 4).then(whole("c")).when(size == 2).then((whole("c") + 31) % 100 + 1969)
    year_first = pl.col("a").str.contains("^[0-9]{4}$")
    fields = fields.with_columns(
        sure=pl.when(year_first)
        .then(date(whole("a"), pl.coalesce(whole("b"), month_named("b")), whole("c")))
        .otherwise(pl.coalesce(date(year, month_named("b"), whole("a")), date(year, month_named("a"), whole("b")))),
        day_first=pl.when(~year_first).then(date(year, whole("b"), whole("a"))),
        month_first=pl.when(~year_first).then(date(year, whole("a"), whole("b"))),
    )
    order = options.date_order or _date_order(fields)
    hour = whole("hour").fill_null(0)
    hour = pl.when(pl.col("half").is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (pl.col("half") == "pm"))
    minute, second = whole("minute").fill_null(0), whole("second").fill_null(0)
    seconds = hour * 3600 + minute * 60 + second
    part = pl.col("part").fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64)
    clock = pl.when((minute < 60) & (second <= 60) & (seconds <= 86400)).then(seconds * 1_000_000 + part)
    offset = (whole("hours") * 60 + whole("minutes").fill_null(0)) * (1 - 2 * (pl.col("sign") == "-"))
    offset = pl.coalesce(offset, pl.when(pl.col("utc").is_not_null()).then(0))
    number = pl.col("clean").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    serial = pl.when(number.is_between(20_000, 80_000)).then(((number - _EXCEL_DAY_OF_1970) * 86400).round() * 1e6)
    epoch = (
        pl.when(number.is_between(5e8, 5e9)).then(number * 1e6).when(number.is_between(5e11, 5e12)).then(number * 1e3)
    )
    written = pl.coalesce("sure", order or "day_first").cast(_WALL).cast(pl.Int64) + clock
    fields = fields.with_columns(
        wall=pl.coalesce(written, serial.cast(pl.Int64), epoch.round().cast(pl.Int64)),
        offset=pl.when(written.is_null() & epoch.is_not_null()).then(0).otherwise(offset) * 60_000_000,
        unclear=(pl.col("day_first") != pl.col("month_first")).fill_null(False) & (order is None),
    )
    on_wall = pl.col("offset").is_null()
    time = pl.when(on_wall).then(_from_wall(pl.col("wall").cast(_WALL), options))
    return fields.with_columns(time=time.otherwise((pl.col("wall") - pl.col("offset")).cast(UTC)), on_wall=on_wall)


def _date_order(fields: pl.DataFrame) -> str | None:
    """The order that more dates can be read in. Dates with dots have the day first."""
    days, months = fields["day_first"].count(), fields["month_first"].count()
    if days != months:
        return "day_first" if days > months else "month_first"
    return "day_first" if (fields.filter(pl.col("day_first").is_not_null())["mark"] == ".").all() else None


def _faults(parsed: pl.DataFrame, options: CommonSpec) -> list[tuple[pl.Series, str]]:
    unread = parsed.filter(pl.col("wall").is_null())
    reversed_ = unread.filter(pl.col("day_first").is_null() != pl.col("month_first").is_null())
    rule = "the spec's `date_order`" if options.date_order else "the other rows"
    clock_is_sound = pl.col("hour").cast(pl.Int64).fill_null(0) < 24
    return [
        (reversed_.filter(clock_is_sound)["text"], f"is not a time with day and month as in {rule}. Use one order."),
        (unread["text"], "is not a date or time. Write it like 2024-01-31 18:30."),
        (
            parsed.filter("unclear")["text"],
            "may have the day or the month first, and no other date tells. "
            'Set date_order = "day_first" or "month_first" in the spec.',
        ),
    ]
