"""Input past the limits is refused, under a cap on memory and time."""

import gzip
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

from trimtab.errors import InputError
from trimtab.io.tables.xml import iter_events

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from trimtab.errors import InputError
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.tables.xml import is_xml, iter_events
for path in sys.argv[1:]:
    try:
        list(iter_events(path)) if is_xml(path) else read_table(path, [Column("time", "time")], CommonSpec())
        print("read")
    except InputError as error:
        print(error)
"""


def test_quick_refusals(tmp_path):
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"0" * 20_000_000) * 200)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", b"0" * 101_000_000)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "time")
        sheet.write("XFD1048576", 1)
    (tmp_path / "wide.csv").write_text("time" + ",x" * 200_000 + "\n2024-01-01\n")
    (tmp_path / "line.csv").write_text("time" * 2_000_000)
    (tmp_path / "stray.csv").write_text("time\n2024-01-01\n2024-01-02\n2203-01-01\n")
    (tmp_path / "deep.xml").write_text("<a>" * 1_000_000)
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    (tmp_path / "laughs.xml").write_text(f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e10;</a>')
    expected = {
        "bomb.csv.gz": "unpacks to more than",
        "bomb.zip": "unpacks to more than",
        "far.xlsx": "column XFD and row 1,048,576",
        "wide.csv": "200,001 columns",
        "line.csv": "not a table",
        "stray.csv": "row 4",
        "deep.xml": "more than 64 deep",
        "laughs.xml": "never resolved",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, (name, cause) in zip(done.stdout.splitlines(), expected.items(), strict=True):
        assert line.startswith(name)
        assert cause in line


def test_xml_never_reads_another_file(tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "outside.dtd").write_text('<!ENTITY x "secret">')
    inline = f'[<!ENTITY x SYSTEM "{(tmp_path / "secret.txt").as_uri()}">]'
    for doctype in (inline, f'SYSTEM "{(tmp_path / "outside.dtd").as_uri()}"'):
        (tmp_path / "a.xml").write_text(f"<!DOCTYPE a {doctype}><a>&x;</a>")
        with pytest.raises(InputError, match=r"a\.xml"):
            list(iter_events(tmp_path / "a.xml"))


def test_xml_is_read_packed_and_without_namespaces(tmp_path):
    (tmp_path / "a.xml.gz").write_bytes(gzip.compress(b'<a xmlns="urn:x"><b><c>1</c></b><b><c>2</c></b></a>'))
    ends = [(element.tag, element.text) for event, element in iter_events(tmp_path / "a.xml.gz") if event == "end"]
    assert ends == [("c", "1"), ("b", None), ("c", "2"), ("b", None), ("a", None)]
