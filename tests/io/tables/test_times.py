"""Dates in every spelling, and daylight saving."""

import datetime

import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec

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
