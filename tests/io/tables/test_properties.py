"""What holds for any table, any bytes and any spec."""

import contextlib
import csv
import datetime
import io
import re
import unicodedata

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from trimtab.errors import InputError
from trimtab.io.tables.columns import MISSING
from trimtab.io.tables.read import Column, read_all, read_table
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.tables.write import write_csv

COLUMNS = [Column("unit", "text"), Column("time", "time"), Column("load", "number")]
SCHEMA = {"unit": pl.String, "time": pl.Datetime("us", "UTC"), "load": pl.Float64}

names = st.text("aE017 =+-@'\",;|\té€<", min_size=1, max_size=6).filter(
    lambda name: name == unicodedata.normalize("NFC", name).strip() and name.lower() not in MISSING
)
times = st.datetimes(datetime.datetime(2005, 1, 1), datetime.datetime(2030, 1, 1), timezones=st.just(datetime.UTC))
loads = st.none() | st.floats(allow_nan=False, allow_infinity=False)
tables = st.lists(st.tuples(names, times, loads), min_size=1, max_size=6, unique_by=lambda row: row[:2])


@given(tables)
def test_what_is_written_is_no_formula_and_reads_back(tmp_path, rows):
    frame = pl.DataFrame(rows, SCHEMA, orient="row")
    (tmp_path / "out.csv").unlink(missing_ok=True)
    write_csv(frame, tmp_path / "out.csv")
    for row in csv.reader(io.StringIO((tmp_path / "out.csv").read_text("utf-8"))):
        for cell in row:
            assert not cell.startswith(("=", "+", "-", "@")) or re.fullmatch(r"[-+][0-9.]+([eE][-+]?[0-9]+)?", cell)
    assert_frame_equal(read_table(tmp_path / "out.csv", COLUMNS, CommonSpec()).frame, frame, check_exact=True)


@settings(max_examples=100)
@given(
    tables.filter(lambda rows: not any(row[0].startswith("'") for row in rows)),
    st.sampled_from([",.", ";,", ";.", "\t.", "|."]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
    st.sampled_from(["", "Load by unit, and time\n\n"]),
)
def test_any_dialect_gives_the_same_table(tmp_path, rows, marks, encoding, newline, quoting, order, title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0], lineterminator=newline, quoting=quoting)
    cells = [
        (unit, time.isoformat(), "" if load is None else repr(load).replace(".", marks[1])) for unit, time, load in rows
    ]
    writer.writerows([row[at] for at in order] for row in [("Unit", "TIME ", "load"), *cells, cells[0]])
    (tmp_path / "in.csv").write_bytes((title + text.getvalue()).encode(encoding))
    table = read_table(tmp_path / "in.csv", COLUMNS, CommonSpec(), key=["unit", "time"])
    assert_frame_equal(table.frame, pl.DataFrame(rows, SCHEMA, orient="row"), check_exact=True)
    assert table.left_out == {"an exact duplicate": 1}


scraps = st.sampled_from([*',;"\n\r\0 -./:', "a", "1", "2024-10-27 01:00", "03/04/24", "1,5", "Total", "9" * 30])


@settings(max_examples=150)
@given(st.booleans(), st.lists(scraps.map(str.encode) | st.binary(max_size=2), max_size=25))
def test_any_bytes_give_a_table_or_a_message(tmp_path, headed, parts):
    (tmp_path / "in.csv").write_bytes(b"unit,time,load\n" * headed + b"".join(parts))
    with contextlib.suppress(InputError):
        table = read_table(tmp_path / "in.csv", COLUMNS, CommonSpec(timezone="Europe/London"), key=["unit", "time"])
        assert table.frame.schema == SCHEMA
        assert not table.frame["load"].is_nan().any()
    with contextlib.suppress(InputError):
        assert len(read_all(tmp_path / "in.csv").frame)
