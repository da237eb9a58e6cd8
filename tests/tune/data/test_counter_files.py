import gzip

import pytest

from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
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
    with pytest.raises(InputError, match=r'xml_unit = "{ManagedElement}-{Cell}"'):
        gather(tmp_path / "*.xml", load_spec(counter_keys | {"xml_unit": "{Cell}"}))
    for keys in ({}, {"xml_unit": "{ManagedElement}-{Cell}"}):
        assert gather(tmp_path / "*.xml", load_spec(counter_keys | keys)).units == ["N1-1", "N2-1"]


def counters_of(tmp_path, *files, unit="cell", wanted=("a",), template=None):
    """Each file is its prefix, its element, and for each period its minutes, end, object and counters."""
    for number, (prefix, element, *periods) in enumerate(files):
        infos = "".join(
            f'<measInfo><granPeriod duration="PT{minutes}M" endTime="2026-03-02T{end}Z"/>'
            f'<measTypes>{" ".join(values)}</measTypes><measValue measObjLdn="{name}">'
            f"<measResults>{' '.join(map(str, values.values()))}</measResults></measValue></measInfo>"
            for minutes, end, name, values in periods
        )
        (tmp_path / f"{number}.xml").write_text(
            f'<measDataFile><fileHeader dnPrefix="{prefix}"/><measData><measEntity localDn="{element}"/>{infos}'
            "</measData></measDataFile>"
        )
    return read_counters(sorted(tmp_path.glob("*.xml")), unit, "time", wanted, "UTC", template)


HUAWEI = "S/Cell:eNodeB Function Name=S, Local Cell ID={0}, Cell Name=S_{0}, Cell FDD TDD indication=CELL_FDD"


@pytest.mark.parametrize(
    ("first", "second", "units"),
    [
        (("", "MeContext=A,ManagedElement=1", "Cell=7"), ("", "MeContext=B,ManagedElement=1", "Cell=7"), "A-7 B-7"),
        (("MeContext=A", "", "ManagedElement=1,Cell=7"), ("MeContext=B", "", "ManagedElement=1,Cell=7"), "A-7 B-7"),
        (("SubNetwork=A", "ManagedElement=1", "Cell=7"), ("SubNetwork=B", "ManagedElement=1", "Cell=7"), "A-7 B-7"),
        (("", "S", "Function=1,Cell=7"), ("", "S", "Function=2,Cell=7"), "1-7 2-7"),
        (("SubNetwork=A", "S", "Cell=7"), ("SubNetwork=B", "S", "Cell=7"), "A-7 B-7"),
        (("MeContext=1", "RBS", "Cell=7"), ("MeContext=2", "RBS", "Cell=7"), "1-7 2-7"),
        (("SubNetwork=A", "S", "Cell=7"), ("SubNetwork=A", "S", "ManagedElement=S,Cell=7"), "7 7"),
        (("", "S", "NRCellCU=7"), ("", "S", "NRCellDU=7"), "7 7"),
        (("", "", HUAWEI.format(1)), ("", "", HUAWEI.format(2)), "S_1 S_2"),
        (("", "", "MRBTS-1/LNCEL-7"), ("", "", "MRBTS-2/LNCEL-7"), "MRBTS-1/LNCEL-7 MRBTS-2/LNCEL-7"),
    ],
)
def test_a_unit_is_told_by_its_whole_name(tmp_path, first, second, units):
    files = [(*where, (15, end, name, {"a": 1})) for (*where, name), end in ((first, "10:15"), (second, "10:30"))]
    assert counters_of(tmp_path, *files).frame["cell"].to_list() == units.split()


def test_xml_unit_follows_a_named_site_to_another_subnetwork(tmp_path):
    files = [(f"SubNetwork={end}", "S", (15, end, "Cell=7", {"a": 1})) for end in ("10:15", "10:30")]
    assert counters_of(tmp_path, *files, template="{Cell}").frame["cell"].to_list() == ["7", "7"]


def test_huaweis_keys_can_name_a_unit(tmp_path):
    file = ("", "", (15, "10:15", HUAWEI.format(3), {"a": 1}))
    assert counters_of(tmp_path, file, template="{ManagedElement}/{Local Cell ID}").frame["cell"].to_list() == ["S/3"]


def test_counters_over_two_periods(tmp_path):
    quarters = [(15, end, "Cell=1", {"a": a}) for end, a in [("10:15", 1), ("10:30", 2), ("10:45", 3), ("11:00", 6)]]
    found = counters_of(tmp_path, ("", "S", *quarters, (60, "11:00", "Cell=1", {"b": 5})), wanted=["a", "b"])
    assert (found.period, found.frame.select("a", "b").rows(), found.frame["time"][0].hour) == (3600, [(3, 5)], 10)
    assert "averaged over 3600 s: 'a'" in found.notes[0]
    twice = counters_of(tmp_path, ("", "S", *quarters, (60, "11:00", "Cell=1", {"a": 12})))
    assert (twice.period, twice.frame["a"].to_list()) == (900, [1, 2, 3, 6])
    with pytest.raises(InputError, match="over 3600 s for some units or times"):
        counters_of(tmp_path, ("", "S", *quarters, (60, "11:00", "Cell=2", {"a": 12})))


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

    assert read("../*28532/*.xml", "UtranCell", "succTCHSeizures")[0] == ("Gbg-997", 345)
    assert read("meas*", "cell", "zz", "b") == [("objLdn", 27, 2)]
    assert read("A2018*", "UtranCell", "succTCHSeizures") == [("Gbg-997", 345), ("Gbg-998", 901), ("Gbg-999", None)]
    assert ("2", 900) in read("A2022*", "NRCellDU", "pmCellDowntimeMan")
    assert likely_class(next((data / "formats/pm_xml").glob("A2022*"))) == "NRCellDU"
