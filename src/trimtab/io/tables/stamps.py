"""Dates, times of day and periods, however they are spelled. Each distinct text is parsed once."""

import re

import polars as pl

from trimtab.io.tables.columns import MISSING_UNLESS_NAME
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.zones import WALL

HOUR = 3_600_000_000  # times here are in microseconds
DAY = 24 * HOUR

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:[-/.,] ?| )(?P<c>[0-9]{1,4})"
    r"(?:(?:t|,? +|_)(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<part>[0-9]+))?)?)?"
    r" ?(?P<half>am|pm)?)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?$"
)
_COMPACT = r"^((?:19|2[0-9])[0-9]{2})([01][0-9])([0-3][0-9])"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[ap]m)?"
_PERIOD = r"^(?P<start>.{8,}?)(?: +(?:-|to) +| *[–—~] *)(?P<end>.{4,})$"
_BARE = r"^(.{8,} )([0-9]{1,2}:[0-9]{2})-([0-9]{1,2}:[0-9]{2})$"  # a period, or a time and its offset
_LONGEST_BARE_MINUTES = 60
_EXCEL_DAY_OF_1970 = 25569


def looks_like_date(text: str) -> bool:
    start = re.sub(_PERIOD, r"\1", text.strip().lower())
    return bool(re.match(_STAMP, start))


def looks_like_time(text: str) -> bool:
    """A date, or digits that could stand for one."""
    return looks_like_date(text) or bool(re.fullmatch(r"[0-9][0-9tz:.,+ -]*", text.lower()))


def parse_stamps(texts: pl.Series, options: CommonSpec) -> pl.DataFrame:
    """For each `text` that is not missing, the time on the `wall` (null if unread) and any `offset` from UTC.

    A period, "start - end", stands for the end that `options.stamp` names.
    """
    fields = _present(texts)
    clean = fields["clean"]
    if not clean.str.contains(r" - | to |[–—~]|:[0-9]{2}[^:]*[-/].*:").any():
        return _parse(fields.with_columns(two_ways=False), options.date_order)
    if options.timezone != "UTC":  # as ENTSO-E marks the doubled hour, which the rows' order tells too
        clean = clean.str.replace_all(r" \((ce|ee|we)s?t\)", "")
    # An offset does not go round with the clock, but one time of day alone cannot show that.
    two_ways = (_bare_lengths(clean) <= _LONGEST_BARE_MINUTES) & clean.str.contains("-(0[1-9]|1[0-2]):00$")
    two_ways = two_ways.fill_null(False) & (clean.str.extract(_BARE, 2).drop_nulls().n_unique() == 1)
    return _parse(fields.with_columns(clean=_one_end(clean, options.stamp), two_ways=two_ways), options.date_order)


def parse_clocks(texts: pl.Series, options: CommonSpec) -> pl.DataFrame:
    """For each `text` that is not missing, the `clock` since midnight (null if unread) and any `offset` from UTC.

    `numbered` says that they are whole hours, given as numbers or running up to 24:00.
    """
    fields = _present(texts)
    clean = pl.col("clean").str.replace(r"^(1899-12-3[01]|1904-01-01) ", "")  # how Excel holds a time of day
    clean = clean.str.replace(r"^(1900-01-01|1904-01-02) 00:00:00$", "24:00").str.replace("^25:00$", "25")
    end = "$2" if options.stamp == "end" else "$1"
    clean = clean.str.replace(rf"^({_CLOCK}|[0-9]{{1,2}}) *(?:[-–—~]|to) *({_CLOCK}|[0-9]{{1,2}})$", f"{end} ")
    if options.stamp == "end":
        clean = clean.str.replace(r"^(0?0(:00){0,2}|12:00 ?am) $", "24:00")
    fields = fields.with_columns(clean=clean)
    if digits := fields["clean"].str.extract("^([0-9]{3,6})$").str.len_bytes().max():  # as 1830 or 183000
        padded = pl.col("clean").str.pad_start(4 if digits in (3, 4) else 6, "0")
        military = padded.str.replace("^([0-9]{2})([0-9]{2})([0-9]{2})?$", "$1:$2:$3").str.strip_suffix(":")
        fields = fields.with_columns(clean=military)
    hours = pl.col("clean").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    fields = fields.with_columns(count=hours, clean="1970-01-01 " + pl.col("clean").str.strip_chars())
    count = pl.col("count")
    counted = pl.when(count.is_between(0, 25) & (count * 4 % 1 == 0)).then(count * HOUR).cast(pl.Int64)
    clock = pl.when(count.is_null()).then("wall").otherwise(counted)
    numbered = (clock % HOUR == 0).all() & (count.is_not_null() | (clock >= DAY)).any()
    return _parse(fields, None).select("text", "offset", clock=clock, numbered=numbered)


def faults(parsed: pl.DataFrame, options: CommonSpec) -> list[tuple[pl.Series, str]]:
    """The texts of `parse_stamps` that are to be refused, with the reason."""
    unread = parsed.filter(pl.col("wall").is_null())
    reversed_ = unread.filter(pl.col("day_first").is_null() != pl.col("month_first").is_null())
    rule = "the spec's `date_order`" if options.date_order else "the other rows"
    clock_is_sound = pl.col("hour").cast(pl.Int64).fill_null(0) < 24
    return [
        (reversed_.filter(clock_is_sound)["text"], f"is not a time with day and month as in {rule}. Use one order."),
        (unread["text"], "is not a date or time. Write it like 2024-01-31 18:30."),
        (
            parsed.filter("two_ways")["text"],
            "may be a period, or a time with an offset. Write 04:00 - 05:00 for one, 04:00:00-05:00 for the other.",
        ),
        (
            parsed.filter("unclear")["text"],
            "may have the day or the month first, and no other date tells. "
            'Set date_order = "day_first" or "month_first" in the spec.',
        ),
    ]


def _present(texts: pl.Series) -> pl.DataFrame:
    clean = pl.col("text").str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    fields = texts.drop_nulls().unique().to_frame("text").with_columns(clean=clean)
    return fields.filter(~pl.col("clean").is_in([*MISSING_UNLESS_NAME, "-"]))


def _bare_lengths(texts: pl.Series) -> pl.Series:
    """In minutes, if texts such as "2024-01-31 18:00-19:00" are periods. Null for other texts."""
    start, end = (texts.str.extract(_BARE, group).str.replace(":", "").cast(pl.Int64) for group in (2, 3))
    return (60 * (end // 100 - start // 100) + end % 100 - start % 100 - 1) % 1440 + 1


def _one_end(texts: pl.Series, stamp: str) -> pl.Series:
    """Periods as their start or their end, and other texts as they are."""
    texts = texts.str.replace(r"^(.{10}t[0-9:.z+-]+)/(.{10}t)", "$1 - $2")  # ISO 8601
    texts = texts.str.replace(r"^(.{8,} [0-9:]{4,8})-(.{8,} [0-9:]{4,8})$", "$1 - $2")
    lengths = _bare_lengths(texts).drop_nulls()
    if lengths.n_unique() == 1 and lengths[0] <= _LONGEST_BARE_MINUTES:
        texts = texts.str.replace(_BARE, "$1$2 - $3")
    start, end = texts.str.extract_groups(_PERIOD).struct.unnest()
    if stamp == "start" or not start.count():
        return start.fill_null(texts)
    same_day = start.str.replace(f"{_CLOCK}$", "") + end.str.replace(r"^(0?0:00(:00)?|12:00 ?am)$", "24:00")
    return same_day.zip_with(end.str.contains(f"^{_CLOCK}$").fill_null(False), end).fill_null(texts)


def _parse(fields: pl.DataFrame, date_order: str | None) -> pl.DataFrame:
    stamp = (
        pl.col("clean")
        .str.replace(_COMPACT + "$", "$1-$2-$3")
        .str.replace(_COMPACT + r"[t .]?([0-2][0-9]):?([0-5][0-9]):?([0-5][0-9])", "$1-$2-$3 $4:$5:$6")
        .str.replace(_COMPACT + r"[t .]?([0-2][0-9]):?([0-5][0-9])([z+-].*)?$", "$1-$2-$3 $4:$5$6")
    )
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
    order = date_order or _date_order(fields)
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
    written = pl.coalesce("sure", order or "day_first").cast(WALL).cast(pl.Int64) + clock
    return fields.with_columns(
        wall=pl.coalesce(written, serial.cast(pl.Int64), epoch.round().cast(pl.Int64)),
        offset=pl.when(written.is_null() & epoch.is_not_null()).then(0).otherwise(offset) * 60_000_000,
        unclear=(pl.col("day_first") != pl.col("month_first")).fill_null(False) & (order is None),
    )


def _date_order(fields: pl.DataFrame) -> str | None:
    """The order that more dates can be read in. Dates with dots have the day first."""
    days, months = fields["day_first"].count(), fields["month_first"].count()
    if days != months:
        return "day_first" if days > months else "month_first"
    return "day_first" if (fields.filter(pl.col("day_first").is_not_null())["mark"] == ".").all() else None
