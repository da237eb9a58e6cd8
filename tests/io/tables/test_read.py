"""Files as people save them give the same table as a clean one."""

import datetime
import gzip
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from trimtab.errors import InputError
from trimtab.io.tables.read import Column, find_time_of_day, read_all, read_header, read_table, scan_table
from trimtab.io.tables.spec import CommonSpec

COLUMNS = [
    Column("cell", "text"),
    Column("time", "time"),
    Column("prb_use", "number"),
    Column("mode", "text", values=["Fair", "None"]),
]
KEY = ["cell", "time"]
CLEAN = """cell,time,prb_use,mode
007,2024-01-13 00:00,1234.5,Fair
1E5,2024-01-13 00:30,-0.25,None
NA,2024-02-03 18:00,,Fair
Zürich Süd,2024-02-03 18:00,3,Fair
"""
TIMES = [datetime.datetime(2024, *each) for each in [(1, 13), (1, 13, 0, 30), (2, 3, 18), (2, 3, 18)]]
WALL = pl.DataFrame(
    {
        "cell": ["007", "1E5", "NA", "Zürich Süd"],
        "time": TIMES,
        "prb_use": [1234.5, -0.25, None, 3.0],
        "mode": ["Fair", "None", "Fair", "Fair"],
    }
)
EXPECTED = WALL.with_columns(pl.col("time").dt.replace_time_zone("UTC"))
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(source, columns=COLUMNS, key=KEY, **options):
    return read_table(source, columns, CommonSpec(**options), key=key)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-0.25", "\u22120.25"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": 'sep=;\nPRB use, by cell and time\n"Exported";today\n\n' + GERMAN,
    "header spelling": CLEAN.replace(LINES[0], " CELL ,Time,Prb Use,mode "),
    "value spelling": CLEAN.replace("Fair", " fAIR "),
    "index": "\n".join(f"{n - 1 if n else ''},{line}" for n, line in enumerate(LINES)),
    "quoted, with spaces": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in LINES),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in "NIL NULL N/A /0 #DIV/0! NaN inf".split()},  # noqa: SIM905
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_text_files(saved, content):
    table = read(saved(content))
    assert_frame_equal(table.frame, EXPECTED)
    assert table.left_out == {}


def test_rows_that_are_left_out_are_counted(saved):
    lines = [*LINES[:3], "", ",,,", LINES[0], LINES[1], ",2024-01-13,1,Fair", "x,,1,Fair", *LINES[3:]]
    table = read(saved("\n".join([*lines, "Total,,1237.25,", "Exported by the OSS"])))
    assert_frame_equal(table.frame, EXPECTED)
    assert table.left_out == {
        "empty": 2,
        "a repeat of the header": 1,
        "footer": 2,
        "no 'cell'": 1,
        "no 'time'": 1,
        "an exact duplicate": 1,
    }


def test_a_last_unit_is_no_footer_for_its_name(saved):
    assert read(saved(CLEAN + "Total,2024-02-03,1,Fair\n")).frame["cell"][-1] == "Total"
    assert read(saved(CLEAN + "Mean Street,Feb 3 2024,1,Fair\n")).left_out == {}
    sites = read(saved("cell,height\na,1\nTotal Gas,2\nTotal,3\n"), [Column("cell", "text")], ["cell"])
    assert (sites.frame["cell"].to_list(), sites.left_out) == (["a", "Total Gas"], {"footer": 1})


def test_typed_sources(tmp_path):
    WALL.write_parquet(tmp_path / "log.parquet")
    EXPECTED.write_ipc(tmp_path / "log.feather")
    paris = EXPECTED.with_columns(
        pl.col("time").dt.convert_time_zone("Europe/Paris").dt.cast_time_unit("ns"),
        pl.col("prb_use").cast(pl.Float32).fill_null(float("nan")),
        pl.col("mode").cast(pl.Categorical),
    )
    frames = [WALL, paris, paris.lazy(), WALL.to_pandas(), paris.to_pandas().set_index("time"), [WALL[:1], WALL[1:]]]
    for source in [tmp_path / "log.parquet", tmp_path / "log.feather", *frames]:
        assert_frame_equal(read(source).frame, EXPECTED)
    assert_frame_equal(scan_table(tmp_path / "*.parquet", COLUMNS, CommonSpec(), KEY).frame.collect(), EXPECTED)


def test_ids_and_listed_values_that_were_stored_as_numbers():
    frame = pd.DataFrame({"cell": [7, None, 12], "ref": pd.array([1, 2, None], "Int64"), "gain": [0.5, 0.25, 3]})
    columns = [Column("cell", "text"), Column("ref", "text", values=["1.0", "2"]), Column("gain", "number")]
    rows = read(frame.astype({"gain": "float32"}), columns, []).frame.rows()
    assert rows == [("7", "1.0", 0.5), (None, "2", 0.25), ("12", None, 3)]


def test_several_files_with_columns_in_any_order(saved, tmp_path):
    saved("\n".join(LINES[:3]), "a.csv")
    saved(LINES[0], "a.header-only")
    WALL[2:].select(reversed(WALL.columns)).write_parquet(tmp_path / "b.parquet")
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("a.csv.gz", gzip.compress((tmp_path / "a.csv").read_bytes()))
        archive.write(tmp_path / "b.parquet", "b.parquet")
        archive.writestr("__MACOSX/._a.csv", b"\0\5")
    for source in [tmp_path / "[ab].*", [tmp_path / "a.csv", str(tmp_path / "b.parquet")], tmp_path / "both.zip"]:
        assert_frame_equal(read(source).frame, EXPECTED)


def test_the_sheet_that_has_the_columns(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        book.add_worksheet("Read me").write_column(0, 0, ["cell", "A note"])
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        for at, row in enumerate([WALL.columns, *WALL.rows(), ("Total", None, 1)]):
            sheet.write_row(at + 2, 1, row)
        sheet.write(3, 3, 1 / 3e9)
        sheet.write(4, 2, TIMES[1] - datetime.timedelta(milliseconds=2))
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
        sheet.write(4, 3, "-0,25")
        sheet.write_formula(5, 3, "=1/0", None, "#DIV/0!")
    table = read(tmp_path / "log.xlsx")
    assert_frame_equal(table.frame, EXPECTED.with_columns(prb_use=pl.Series([1 / 3e9, -0.25, None, 3])), abs_tol=0)
    assert table.left_out == {"footer": 1}


@pytest.mark.parametrize("date_1904", [False, True])
def test_a_workbook_reads_as_excel_shows_it(tmp_path, date_1904):
    with xlsxwriter.Workbook(tmp_path / "saved.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:E1", "A title")
        sheet.write_row("B2", ["cell", "date", "hour", "users"])
        sheet.merge_range("B3:B4", 7, book.add_format({"num_format": "000"}))
        sheet.write("B5", 12345, book.add_format({"num_format": '"C"00-00'}))
        sheet.merge_range("C3:C5", 45486 - 1462 * date_1904, book.add_format())
        sheet.write_column("D3", [1 / 24, 0.5, 1], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column("E3", [1.234, "1.234"])
        sheet.write_formula("E5", "=A1#", None, "#NAME?")
    with zipfile.ZipFile(tmp_path / "saved.xlsx") as old, zipfile.ZipFile(tmp_path / "log.xlsx", "w") as new:
        for member in old.namelist():
            new.writestr(member, old.read(member).replace(b"#NAME?", b"#SPILL!"))
    columns = [Column("cell", "text"), Column("date", "time"), Column("users", "number")]
    table = read(tmp_path / "log.xlsx", columns, ["cell", "date"], time_of_day="hour", stamp="end", decimal=",")
    assert table.frame.with_columns(pl.col("date").dt.to_string("%F %R")).rows() == [
        ("007", "2024-07-13 01:00", 1.234),
        ("007", "2024-07-13 12:00", 1234),
        ("C123-45", "2024-07-14 00:00", None),
    ]


def test_dates_in_an_unnamed_first_column(saved, tmp_path):
    indexed = WALL.to_pandas().set_index("time").rename_axis(None)
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([(None, *indexed.columns), *indexed.fillna({"prb_use": 0}).itertuples()]):
            sheet.write_row(at, 0, row)
    for source in (indexed, saved(indexed.to_csv()), tmp_path / "log.xlsx"):
        assert read(source).frame["time"].equals(EXPECTED["time"])
        assert read_all(source).frame["time"].equals(EXPECTED["time"])
    with pytest.raises(InputError, match="no column 'time'"):
        read(saved(indexed.reset_index(drop=True).to_csv()))


@pytest.mark.parametrize(("title", "encoding"), [("下行速率", "gbk"), ("скорость", "cp1251")])
def test_a_wrong_encoding_is_named(saved, title, encoding):
    path = saved(f"cell,{title}\na,1\n".encode(encoding))
    with pytest.raises(InputError, match=f'set encoding = "{encoding}"'):
        read(path, [Column(title, "number")], [])
    assert "looks garbled" in read_all(path).notes[0]


def test_a_time_of_day_is_found_beside_a_date(saved):
    path = saved("cell,Date,Hour,rate\na,2024-07-13,1,5\na,2024-07-13,2,6\n")
    assert find_time_of_day(read_all(path).frame) == ("Date", "Hour")
    assert read_all(path, CommonSpec(time_of_day="Hour")).frame["Date"].dt.hour().to_list() == [1, 2]
    assert find_time_of_day(read_all(saved(CLEAN)).frame) is None


def test_optional_and_oddly_named_columns(saved):
    columns = [Column("a,b (%)", "number"), Column("absent", "number", required=False)]
    assert read(saved('"a,b (%)",*\n1,x\n'), columns, []).frame.to_dicts() == [{"a,b (%)": 1.0}]
    path = saved("load, kWh;b, c\n1,5;2,5\n")
    assert read(path, [Column("load, kWh", "number")], []).frame.rows() == [(1.5,)]
    assert read_header(saved("a;b, c;d\n1;2;3\n4,5;6;7\n")) == ["a", "b, c", "d"]
    with pytest.raises(InputError, match="Rename it"):
        read_all(saved("a,*\n1,x\n"))


def test_the_spec_settles_encoding_and_decimal_mark(saved):
    columns = [Column("cell", "text"), Column("kwh", "number")]
    path = saved('cell,kwh\nŁódź,"1,234"\n'.encode("cp1250"))
    assert read(path, columns, [], encoding="cp1250", decimal=",").frame.row(0) == ("Łódź", 1.234)
    assert read(path, columns, [], encoding="cp1250", decimal=".").frame["kwh"][0] == 1234
    assert read(saved("cell;kwh\na;1.234\n"), columns, [], decimal=",").frame["kwh"][0] == 1234
    with pytest.raises(InputError, match=r"row 2.*'1,234' may have a decimal comma.*decimal ="):
        read(saved('cell,kwh\na,"1,234"\n'), columns, [])


@pytest.mark.parametrize(
    ("decimal", "users", "other"), [(",", "1.234", "0.5"), (".", "1,234", "0,5"), (",", "1.234", "0,5")]
)
def test_a_stated_decimal_mark_wins_over_what_other_columns_suggest(saved, decimal, users, other):
    columns = [Column("users", "number"), Column("tilt", "auto")]
    assert read(saved(f"users;tilt\n{users};{other}\n"), columns, [], decimal=decimal).frame.row(0) == (1234, 0.5)


def test_a_column_that_contradicts_the_stated_decimal_mark_is_refused(saved):
    with pytest.raises(InputError, match=r"row 3.*'12.5' has the decimal mark '.', but the spec's `decimal` is ','"):
        read(saved("cell;users\na;1.234\nb;12.5\n"), [Column("users", "number")], [], decimal=",")


def test_reading_with_no_spec(saved):
    path = saved("A title\n" + GERMAN)
    assert read_header(path) == WALL.columns
    assert_frame_equal(read_all(path).frame, EXPECTED)
    assert read_header(saved("a;b\n" + "1,5;2,5\n" * 9)) == read_header(saved("a,b\n" + "x;y,1\n" * 9)) == ["a", "b"]


def test_a_column_of_no_stated_kind(saved):
    bands = read(saved("band\n800\n1800\nn78\n"), [Column("band", "auto")], [])
    assert bands.frame["band"].to_list() == ["800", "1800", "n78"]
    assert "'n78' is not a number" in bands.notes[0]
    assert "'30 m' is not" in read(saved("height\n30 m\n35 m\n"), [Column("height", "auto")], []).notes[0]
    with pytest.raises(InputError, match=r"row 22.*'3O' is not a number"):
        read(saved("\n".join(["height", *map(str, range(20)), "3O"])), [Column("height", "auto")], [])


REFUSED = {
    "empty": ("", "the file is empty"),
    "header only": (LINES[0], "no rows"),
    "missing column": (CLEAN.replace("prb_use", "prb_used"), "no column 'prb_use'. Did you mean 'prb_used'"),
    "doubled column": (CLEAN.replace("mode\n", "mode,cell\n"), "columns 1 and 5 are both called 'cell'"),
    "text in a number": ("Title\n\n" + CLEAN.replace("-0.25", "about 3"), "row 5, column 'prb_use': 'about 3' is not"),
    "two decimal marks": (GERMAN.replace("-0,25", "0.25"), "row 2, column 'prb_use': '1234,5' has the decimal mark"),
    "unlisted value": (CLEAN.replace("None", "Fiar"), "row 3, column 'mode': 'Fiar' is not one of.*mean 'Fair'"),
    "contradiction": (CLEAN + LINES[1].replace("1234.5", "9"), "row 2 and row 6: .*'007'.*1234.5 in one and 9.0"),
    "extra cell": (CLEAN.replace("-0.25", "-0,25"), "row 3: it has more cells"),
    "open quote": (CLEAN.replace("NA,", '"NA,'), "line 4: a quotation mark"),
    "cut row": (CLEAN + "a,2024-02-04,12", "row 6: the file ends in the middle"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "damaged, cut short"),
    "nested gzip": (gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"a")))), "more than 3 deep"),
    "cut zip": (b"PK\x03\x04" + bytes(50), "damaged, cut short"),
    "cut parquet": (b"PAR1" + bytes(50), "damaged or cut short"),
    "cut feather": (b"ARROW1" + bytes(50), "damaged or cut short"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(50), "Save it as plain xlsx"),
    "a picture": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_input_names_the_file_the_place_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        read(saved(content))


def test_what_is_no_table(tmp_path):
    for source, message in [(tmp_path / "no.csv", "no such file"), (tmp_path, "a folder"), ([], "No file"), (3, "int")]:
        with pytest.raises(InputError, match=message):
            read(source)


def test_londons_files(data):
    meter = [Column("LCLid", "text"), Column("DateTime", "time"), Column("KWH/hh (per half hour)", "number")]
    table = read(data / "london/UKPN-LCL-smartmeter-sample.csv", meter, ["LCLid", "DateTime"])
    assert table.frame.row(0) == ("MAC003718", datetime.datetime(2012, 10, 17, 13, tzinfo=datetime.UTC), 0.09)
    assert (table.left_out, table.frame.null_count().row(0)) == ({"an exact duplicate": 12}, (0, 0, 1))

    times = [Column("date_time", "time")]
    table = read(data / "london/electrical_demand_data.csv", times, ["date_time"], timezone="Europe/London")
    assert (len(table.frame), table.left_out) == (17_518, {"an exact duplicate": 2})

    table = read(data / "london/Tariffs.xlsx", [Column("TariffDateTime", "time"), Column("Tariff", "text")], [])
    assert (len(table.frame), set(table.frame["Tariff"])) == (17_520, {"Low", "Normal", "High"})


@pytest.mark.parametrize("columns", [COLUMNS, [Column("cell", "text"), Column("prb_use", "auto")]])
def test_a_row_of_units_under_the_header_is_left_out(tmp_path, columns):
    (tmp_path / "log.csv").write_text(CLEAN.replace("mode\n", "mode\n,UTC,%,\n"), "utf-8")
    table = read_table(tmp_path / "log.csv", columns, CommonSpec(), ["cell"])
    assert table.frame["prb_use"].to_list() == [1234.5, -0.25, None, 3]
    assert table.left_out == {"the columns' units": 1}
