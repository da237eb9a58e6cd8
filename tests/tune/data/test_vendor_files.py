import gzip
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.tune.data.current import read_current
from trimtab.tune.data.gather import gather
from trimtab.tune.data.log import Fleet
from trimtab.tune.data.vendors.bulk_cm import write_changes
from trimtab.tune.data.vendors.pm_xml import likely_class, read_counters
from trimtab.tune.spec.schema import load_spec


def counter_file(node, end, cells, listed=False):
    if listed:
        types = "<measTypes>DRB.Vol bins</measTypes>"
        form = "<measResults>{} {}</measResults>"
    else:
        types = '<measType p="2">bins</measType><measType p="1">DRB.Vol</measType>'
        form = '<r p="1">{}</r><r p="2">{}</r>'
    values = "".join(
        f'<measValue measObjLdn="Cell={cell}">{form.format(volume, bins)}<suspect>{suspect}</suspect></measValue>'
        for cell, volume, bins, suspect in cells
    )
    return (
        f'<measCollecFile xmlns="urn:x"><measData><managedElement localDn="{node}"/><measInfo>'
        f'<granPeriod duration="PT15M" endTime="2026-03-02T{end}+01:00"/>{types}{values}'
        "</measInfo></measData></measCollecFile>"
    ).encode()


@pytest.fixture
def counter_keys(tmp_path):
    (tmp_path / "cm.csv").write_text("time,cell,tilt\n2026-03-01,1,3\n2026-03-01,2,4\n2026-03-01,N2-1,5\n")
    return {
        "unit": "cell",
        "time": "time",
        "stamp": "end",
        "counters": ["bins"],
        "reward": {"expression": "DRB.Vol / bins[1]"},
        "knobs": {"tilt": {"values": [3, 4, 5]}},
        "settings": {"snapshots": tmp_path / "cm.csv"},
    }


def test_both_layouts_gzip_histograms_and_suspect_values(counter_keys, tmp_path):
    (tmp_path / "a.xml").write_bytes(counter_file("N1", "01:15", [(1, 8, "1,2", "false"), (2, 9, "1,3", "true")]))
    later = counter_file("N1", "01:30", [(1, "NIL", "1,2", "false"), (2, 20, "3,4", "false")], listed=True)
    (tmp_path / "b.xml.gz").write_bytes(gzip.compress(later))
    log = gather(tmp_path / "*.xml*", load_spec(counter_keys))
    rows = log.rows()
    assert (log.units, log.period, log.start % 86_400, log.left_out) == (["1", "2"], 900, 0, {"no reward": 2})
    assert (rows.reward.tolist(), rows.counters.ravel().tolist(), rows.settings.ravel().tolist()) == (
        [4, 5],
        [3, 7],
        [3, 4],
    )
    assert "suspect" in log.notes[0]


def test_cells_of_two_nodes_are_never_mixed(counter_keys, tmp_path):
    for node in ("N1", "N2"):
        (tmp_path / f"{node}.xml").write_bytes(counter_file(node, "01:15", [(1, 8, "1,2", "false")]))
    with pytest.raises(InputError, match="xml_unit"):
        gather(tmp_path / "*.xml", load_spec(counter_keys))
    log = gather(tmp_path / "*.xml", load_spec(counter_keys | {"xml_unit": "{ManagedElement}-{Cell}"}))
    assert log.units == ["N1-1", "N2-1"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b">8 ", b">x ", "not a number"),
        (b">8 ", b">", "1 results for 2"),
        (b"PT15M", b"soon", "granPeriod"),
        (b"measCollecFile", b"a", "32.435"),
    ],
)
def test_damaged_counter_files(counter_keys, tmp_path, old, new, said):
    (tmp_path / "a.xml").write_bytes(counter_file("N", "01:15", [(1, 8, "1,2", "false")], True).replace(old, new))
    with pytest.raises(InputError, match=rf"a\.xml.*{said}"):
        gather(tmp_path / "a.xml", load_spec(counter_keys))


def test_real_counter_files(data):
    def read(pattern, unit, *wanted):
        found = read_counters(sorted((data / "formats/pm_xml").glob(pattern)), unit, "time", wanted, "UTC", None)
        return found.frame.select(unit, *wanted).rows()

    assert read("meas*", "cell", "zz", "b") == [("objLdn", 27, 2)]
    assert read("A2018*", "UtranCell", "succTCHSeizures") == [("Gbg-997", 345), ("Gbg-998", 901), ("Gbg-999", None)]
    assert ("2", 900) in read("A2022*", "NRCellDU", "pmCellDowntimeMan")
    assert likely_class(next((data / "formats/pm_xml").glob("A2022*"))) == "NRCellDU"


def fleet_of(spec, units, **facts):
    return Fleet(units, pl.DataFrame({"cell": units, **facts}), np.zeros((len(units), len(spec.knobs))), None)


@pytest.mark.parametrize("export", [{}, {"object": "ManagedElement=4698,vsDataEUtranCellFDD={cell}"}])
def test_a_real_dump(data, keys, export):
    spec = load_spec(keys | {"knobs": {"id": {"min": 0, "max": 9999, "attribute": "cellId"}}, "export": export})
    values, given = read_current(data / "formats/bulk_cm/bulkcm2.xml", spec, fleet_of(spec, ["Q0001", "Q0002", "Q9"]))
    assert (values[:2].tolist(), given.ravel().tolist()) == ([[1001], [1002]], [True, True, False])


def test_written_changes_read_back_and_names_stay_text(keys, tmp_path):
    keys["export"] = {"object": "SubNetwork=North,ManagedElement={site},EUtranCellFDD={cell}"}
    keys["knobs"]["tilt"] |= {
        "object": "SubNetwork=North,ManagedElement={site},vsDataAntenna=1",
        "attribute": "ret.tilt",
    }
    spec = load_spec(keys)
    fleet = fleet_of(spec, ['<a>&",b=c', "B"], site=["007", "8"])
    changes = [(0, "tilt", "3"), (0, "mode", "fast"), (1, "tilt", "5")]
    (tmp_path / "cm.xml").write_bytes(write_changes(changes, spec, fleet, 0))
    values, _ = read_current(tmp_path / "cm.xml", spec, fleet)
    assert np.array_equal(values, [[3, 1], [5, np.nan]], equal_nan=True)
    updated = ElementTree.parse(tmp_path / "cm.xml").findall(".//*[@modifier='update']")
    assert sorted(node.get("id") for node in updated) == ["1", "1", '<a>&",b=c']
    with pytest.raises(InputError, match="shared_by"):
        write_changes(changes, spec, fleet_of(spec, ["A", "B"], site=["7", "7"]), 0)
    with pytest.raises(InputError, match="cannot be written"):
        write_changes(changes, spec, fleet_of(spec, ["A\x07", "B"], site=["7", "8"]), 0)
