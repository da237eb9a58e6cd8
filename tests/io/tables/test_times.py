"""Dates in every spelling, and daylight saving."""

import datetime
import itertools

import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec, check_spec
from trimtab.io.tables.write import write_csv
from trimtab.io.zones import from_wall, to_wall, zone_rules

LONDON = "Europe/London"


def read(times, loads=None, **options):
    frame = pl.DataFrame({"time": times, "kwh": loads or range(len(times))})
    return read_table(frame, [Column("time", "time"), Column("kwh", "number")], CommonSpec(**options), key=["time"])


def instants(table):
    return table.frame["time"].dt.to_string("%Y-%m-%d %H:%M").to_list()


@pytest.mark.parametrize(
    "written",
    [
        "2024-07-13 18:30",
        "2024-07-13T18:30:00.000",
        "2024-07-13T17:30:00Z",
        "2024-07-13 17:30:00 UTC",
        "2024-07-13T23:00+05:30",
        "2024-07-13 13:30:00-0400",
        "2024/7/13 18:30",
        "13/07/2024 18:30:00",
        "7/13/24 6:30 PM",
        "13.07.2024 18:30",
        "13-Jul-2024 18:30",
        "Sat, 13 July 2024 18:30",
        "Jul 13, 2024 6:30pm",
        "20240713T183000+0100",
        "202407131830",
        "45486,7708333333",
        45486.7708333333,
        1720891800,
        1720891800000,
        datetime.datetime(2024, 7, 13, 18, 30),
    ],
)
def test_spellings(written):
    assert instants(read([written], timezone=LONDON)) == ["2024-07-13 17:30"]


@pytest.mark.parametrize(
    "written",
    ["2024-01-02", "20240102", "2024-01-01 24:00", "02.01.2024", "2 Jan 2024 12:00 AM", datetime.date(2024, 1, 2)],
)
def test_midnight(written):
    assert instants(read([written])) == ["2024-01-02 00:00"]


def test_day_and_month_are_never_guessed(tmp_path):
    with pytest.raises(InputError, match=r"row 2.*'03/04/2024' may have the day or the month first.*date_order"):
        read(["03/03/2024", "03/04/2024"])
    assert instants(read(["03/04/2024"], date_order="month_first")) == ["2024-03-04 00:00"]
    with pytest.raises(InputError, match=r"row 3.*'04/15/2024' is not a time with day and month as in the other rows"):
        read(["13/04/2024", "14/04/2024", "04/15/2024"])

    (tmp_path / "a.csv").write_text("time\n03/04/2024\n")
    (tmp_path / "b.csv").write_text("time;x\n13/04/2024;1\n")
    table = read_table(tmp_path / "*.csv", [Column("time", "time")], CommonSpec())
    assert instants(table) == ["2024-04-03 00:00", "2024-04-13 00:00"]


@pytest.mark.parametrize("written", ["2024-02-30", "2024-01-01 25:00", "2024-01-01 10:61", "soon", "17", "2024-01"])
def test_what_is_no_time(written):
    with pytest.raises(InputError, match=f"row 2, column 'time': '{written}' is not a date"):
        read(["2024-01-01", written])


AUTUMN = [f"2024-10-27 {clock}" for clock in ["00:00", "00:30", "01:00", "01:30", "01:00", "01:30", "02:00", "02:30"]]
AUTUMN_IN_UTC = ["2024-10-26 23:00", "2024-10-26 23:30"] + [f"2024-10-27 0{n // 2}:{n % 2 * 3}0" for n in range(6)]


def test_the_doubled_hour():
    assert instants(read(AUTUMN, timezone=LONDON)) == AUTUMN_IN_UTC
    assert instants(read(AUTUMN[::-1], timezone=LONDON)) == AUTUMN_IN_UTC[::-1]
    assert instants(read(AUTUMN, [5] * 8, timezone=LONDON)) == AUTUMN_IN_UTC
    twice = read(AUTUMN * 2, [*range(8)] * 2, timezone=LONDON)
    assert (instants(twice), twice.left_out, twice.notes) == (AUTUMN_IN_UTC, {"an exact duplicate": 8}, [])
    with pytest.raises(InputError, match="set `timezone`"):
        read(AUTUMN)


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.parametrize(
    "texts", [AUTUMN, AUTUMN[-2:], ["2024-03-31 01:00", *AUTUMN[:1]], ["2001-07-01 12:00", *AUTUMN]]
)
def test_typed_times_are_placed_as_written_ones(texts, stamp):
    typed = [datetime.datetime.fromisoformat(text) for text in texts]
    assert instants(read(typed, timezone=LONDON, stamp=stamp)) == instants(read(texts, timezone=LONDON, stamp=stamp))


def test_the_doubled_hour_in_no_order_is_left_out():
    table = read([AUTUMN[at] for at in (6, 2, 7, 0, 4, 1)], timezone=LONDON)
    assert table.frame["kwh"].to_list() == [0, 2, 3, 5]
    assert list(table.left_out.values()) == [2]


def test_the_doubled_hour_that_appears_once():
    table = read(AUTUMN[:4] + AUTUMN[6:], timezone=LONDON)
    assert instants(table) == AUTUMN_IN_UTC[:4] + AUTUMN_IN_UTC[6:]
    assert "2 of the times" in table.notes[0]


def test_an_offset_is_believed():
    with pytest.raises(InputError, match="row 1 and row 2"):
        read(["2024-10-27 01:00+01:00"] * 2, timezone=LONDON)


def test_the_missing_hour():
    spring = ["2024-03-31 00:30", "2024-03-31 01:00", "2024-03-31 02:30"]
    table = read(spring, timezone=LONDON)
    assert instants(table) == ["2024-03-31 00:30", "2024-03-31 01:30"]
    assert table.left_out == {"a time that daylight saving skips in Europe/London": 1}
    assert instants(read(spring, timezone=LONDON, stamp="end"))[1] == "2024-03-31 01:00"


@pytest.mark.parametrize("stray", ["1970-01-01", "2203-05-01"])
def test_a_stray_date(stray):
    with pytest.raises(InputError, match=f"row 2, column 'time': '{stray} 00:00' makes the table span"):
        read(["2023-05-01", stray, "2023-05-02"])
    table = read([stray, *(f"2023-05-01 {hour}:00" for hour in range(24))])
    assert (len(table.frame), table.left_out) == (24, {"a stray date": 1})
    assert f"row 1, column 'time': '{stray} 00:00' is decades" in table.notes[0]


def test_the_rules_are_those_of_tzdata(tmp_path):
    """British Columbia stays on summer time from 2026, which older rules do not know."""
    table = read(["2027-01-05 12:00"], timezone="America/Vancouver")
    assert (instants(table), table.wall_clock) == (["2027-01-05 19:00"], True)
    write_csv(table.frame.select(pl.col("time").dt.convert_time_zone("America/Vancouver")), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "time\n2027-01-05T12:00:00-07:00\n"
    assert not read(["2027-01-05T12:00:00-07:00"]).wall_clock


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Australia/Lord_Howe", "America/Sao_Paulo", "Africa/Casablanca", "CET"]
)
def test_wall_clocks_agree_with_zoneinfo(zone):
    times = pl.datetime_range(datetime.date(2018, 1, 1), datetime.date(2019, 1, 1), "30m", time_zone="UTC", eager=True)
    wall = pl.select(to_wall(pl.lit(times), zone)).to_series()
    assert wall.to_list() == [time.astimezone(zone_rules(zone)).replace(tzinfo=None) for time in times]
    earliest, latest = (pl.select(from_wall(pl.lit(wall), zone, late)).to_series() for late in (False, True))
    assert (((earliest == times) | (latest == times)) & (earliest <= latest)).all()


@pytest.mark.parametrize(
    "written",
    [
        "13.07.2024 23:00 - 14.07.2024 00:00",
        "2024-07-13 23:00 – 00:00",
        "2024-07-13 23:00 to 24:00",
        "7/13/2024 11:00 PM - 12:00 AM",
        "2024-07-13 23:00-2024-07-14 00:00",
        "2024-07-13T22:00Z/2024-07-13T23:00Z",
        "2024-07-13 23:00-24:00",
    ],
)
def test_a_period_stands_for_the_end_that_the_spec_names(written):
    assert instants(read([written], timezone=LONDON)) == ["2024-07-13 22:00"]
    assert instants(read([written], timezone=LONDON, stamp="end")) == ["2024-07-13 23:00"]


def test_a_period_is_not_taken_for_a_time_with_an_offset():
    assert instants(read(["2024-01-13 04:00-05:00", "2024-01-13 05:00-06:00"])) == [
        "2024-01-13 04:00",
        "2024-01-13 05:00",
    ]
    assert instants(read(["2024-01-13 04:00-05:00", "2024-01-13 05:00-05:00"])) == [
        "2024-01-13 09:00",
        "2024-01-13 10:00",
    ]
    assert instants(read(["2024-01-13 04:00:00-05:00"])) == ["2024-01-13 09:00"]
    with pytest.raises(InputError, match="may be a period, or a time with an offset"):
        read(["2024-01-13 04:00-05:00"])


def test_periods_in_the_doubled_hour():
    ends = ["01:00", "02:00 (CEST)", "02:00 (CET)", "03:00", "04:00"]
    periods = [f"27/10/2024 {start} - 27/10/2024 {end}" for start, end in itertools.pairwise(ends)]
    assert [each[-5:] for each in instants(read(periods, timezone="CET"))] == ["23:00", "00:00", "01:00", "02:00"]


def read_two(dates, hours, **options):
    frame = pl.DataFrame({"hour": hours}).with_columns(date=pl.lit(dates), kwh=pl.int_range(pl.len()))
    columns = [Column("date", "time"), Column("kwh", "number")]
    table = read_table(frame, columns, CommonSpec(time_of_day="hour", **options), key=["date"])
    return table.frame["date"].dt.to_string("%d %H:%M").to_list()


@pytest.mark.parametrize("date", ["13/07/2024", 20240713, 45486, datetime.date(2024, 7, 13), "2024-07-13 00:00:00"])
@pytest.mark.parametrize(
    "hours",
    [
        [0, 13],
        ["00:00", "1:00 PM"],
        [datetime.time(0), datetime.time(13)],
        [0, 1300],
        [0, 130000],
        ["0-1", "13:00 - 14:00"],
    ],
    ids=str,
)
def test_a_date_and_a_time_of_day(date, hours):
    assert read_two(date, hours, timezone=LONDON) == ["12 23:00", "13 12:00"]


def test_hours_from_1_to_24_mark_ends():
    assert read_two("2024-07-13", [1, 24], stamp="end") == ["13 01:00", "14 00:00"]
    with pytest.raises(InputError, match=r"row 2, column 'hour': 24 is the end of a day.*stamp = .end"):
        read_two("2024-07-13", [1, 24])
    with pytest.raises(InputError, match="25 is past the end of its day"):
        read_two("2024-07-13", [24, 25], stamp="end")
    with pytest.raises(InputError, match="48 is not a time of day"):
        read_two("2024-07-13", [1, 48], stamp="end")


@pytest.mark.parametrize(
    ("zone", "date", "hours", "first_end"),
    [
        ("Europe/Madrid", "2024-10-27", range(1, 26), (26, 23)),
        ("Europe/Madrid", "2024-03-31", range(1, 24), (31, 0)),
        ("America/Chicago", "2024-11-03", [1, 2, *range(2, 25)], (3, 6)),
        ("America/Chicago", "2024-03-10", [1, 2, *range(4, 25)], (10, 7)),
    ],
)
def test_numbered_hours_when_the_clocks_change(zone, date, hours, first_end):
    first = datetime.datetime(2024, int(date[5:7]), *first_end)
    expected = [f"{first + datetime.timedelta(hours=hour):%d %H:%M}" for hour in range(len(hours))]
    assert read_two(date, list(hours), timezone=zone, stamp="end") == expected


def test_a_file_may_lack_the_time_of_day_unless_it_needs_it():
    class Spec(CommonSpec):
        time: str

    spec = check_spec({"time": ["time", "hour"]}, Spec, "spec")
    assert check_spec(spec.model_dump(), Spec, "spec") == spec
    columns = [Column("time", "time"), Column("kwh", "number")]
    whole = read_table(pl.DataFrame({"time": ["2024-07-13 18:00"], "kwh": [1]}), columns, spec, ["time"])
    assert instants(whole) == ["2024-07-13 18:00"]
    with pytest.raises(InputError, match=r"no column 'hour'. Did you mean 'hours'"):
        read_table(pl.DataFrame({"time": "2024-07-13", "hours": [1, 2], "kwh": [1, 2]}), columns, spec, ["time"])
