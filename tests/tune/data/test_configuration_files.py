"""Dumps in, and changes out: bulk CM against the 3GPP schemas, RAML and MML."""

import re
import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from lxml import etree

from trimtab.errors import InputError
from trimtab.tune.data.current import read_current
from trimtab.tune.data.log import Fleet
from trimtab.tune.data.vendors.configuration import write_changes
from trimtab.tune.spec.schema import load_spec

SITE = "SubNetwork=North,ManagedElement={site}"
LTE, NR = SITE + ",ENBFunction=1,EUtranCellFDD={cell}", SITE + ",GNBDUFunction=1,NRSectorCarrier={cell}"
STANDARD = {
    "LTE": (LTE, "referenceSignalPower"),
    "NR": (NR, "configuredMaxTxPower"),
    "antenna": (SITE + ",AntennaFunction={cell}", "retTiltValue"),
}
VENDOR = {"vendor_namespace": "http://www.companyNN.com/xmlschemas/NNRncHandOver.1.1"}
BOTH = [(0, "knob", "3"), (1, "knob", "5")]
HOSTILE = '<a>&",b=c'


def network(template, attribute="x", units=("A", "B"), sites=("007", "8"), knob=None, **export):
    knobs = {"knob": {"attribute": attribute, **(knob or {"min": 0, "max": 9999})}}
    keys = {"unit": "cell", "time": "time", "reward": {"column": "rate"}, "knobs": knobs}
    spec = load_spec(keys | {"export": ({"object": template} if template else {}) | export})
    return spec, Fleet(list(units), pl.DataFrame({"cell": units, "site": sites}), np.zeros((len(units), 1)), None)


def written(spec, fleet, changes=BOTH, dumps=()):
    [content] = write_changes({"changes": changes}, spec, fleet, 0, dumps)[0].values()
    return content


@pytest.fixture(scope="module")
def schema(data):
    return etree.XMLSchema(etree.parse(data / "formats/bulk_cm/xsd/configData.xsd"))


@pytest.fixture(scope="module")
def update_schema(data, tmp_path_factory):
    """The schemas describe whole objects. An update names only what changes, so here no attribute is mandatory."""
    folder = shutil.copytree(
        data / "formats/bulk_cm/xsd", tmp_path_factory.mktemp("xsd") / "xsd", copy_function=shutil.copyfile
    )
    for name in ("eutranNrm", "nrNrm", "genericRanNrm"):
        tree = etree.parse(folder / f"{name}.xsd")
        for attributes in tree.iterfind(".//{*}element[@name='attributes']"):
            for node in [attributes, *attributes.iterfind("*/{*}all/{*}element")]:
                node.set("minOccurs", "0")
        tree.write(folder / f"{name}.xsd")
    return etree.XMLSchema(etree.parse(folder / "configData.xsd"))


@pytest.mark.parametrize(("template", "attribute"), STANDARD.values(), ids=STANDARD)
def test_updates_of_standard_classes_validate(update_schema, template, attribute):
    without_function = re.sub(r",\w+Function=1", "", template)
    for each in (template, template.partition(",")[2], without_function):
        update_schema.assertValid(etree.fromstring(written(*network(each, attribute))))
    assert not update_schema.validate(etree.fromstring(written(*network(template, "noSuchAttribute"))))


@pytest.mark.parametrize("changes", [BOTH, []])
@pytest.mark.parametrize("above", [LTE, LTE.partition(",")[2], STANDARD["antenna"][0]])
def test_containers_several_roots_and_no_change_validate(schema, above, changes):
    content = written(*network(above + ",vsDataRHO=1", "abcMin", **VENDOR), changes)
    schema.assertValid(etree.fromstring(content))
    assert content.count(b"modifier") == len(changes)


DUMP = """<bulkCmConfigDataFile xmlns="configData.xsd" xmlns:xn="genericNrm.xsd" xmlns:en="eutranNrm.xsd"
  xmlns:nn="nrNrm.xsd" xmlns:gr="genericRanNrm.xsd"><configData><xn:SubNetwork id="North"><xn:ManagedElement id="007">
<ENBFunction id="1" xmlns="eutranNrm.xsd"><EUtranCellFDD id="A"><attributes><userLabel>A</userLabel>
  <cellLocalId>1</cellLocalId><cellSize>large</cellSize><pLMNIdList><pLMNId><mcc>1</mcc><mnc>1</mnc></pLMNId></pLMNIdList>
  <cellAccessInfoList><cellAccessInfo><plmnId><mcc>1</mcc><mnc>1</mnc></plmnId><tac>1</tac><cellId>1</cellId>
  </cellAccessInfo></cellAccessInfoList><tac>1</tac><pci>77</pci><maximumTransmissionPower>46</maximumTransmissionPower>
  <referenceSignalPower>15</referenceSignalPower><pb>1</pb><allowedAccessClasses/><earfcnDl>1300</earfcnDl>
  <earfcnUl>19300</earfcnUl></attributes></EUtranCellFDD></ENBFunction>
<GNBDUFunction id="1" xmlns="nrNrm.xsd"><attributes><userLabel>G</userLabel><gnbId>1</gnbId>
  <gnbIdLength>22</gnbIdLength>
  <gnbDuId>1</gnbDuId></attributes><NRSectorCarrier id="A"><attributes><userLabel>A</userLabel>
  <txDirection>DL</txDirection>
  <configuredMaxTxPower>15</configuredMaxTxPower></attributes></NRSectorCarrier></GNBDUFunction>
<AntennaFunction id="A" xmlns="genericRanNrm.xsd"><attributes><userLabel>A</userLabel><retTiltValue>15</retTiltValue>
  <relatedCellList><xn:dn>EUtranCellFDD=A</xn:dn></relatedCellList></attributes></AntennaFunction>
</xn:ManagedElement></xn:SubNetwork></configData></bulkCmConfigDataFile>"""


@pytest.mark.parametrize(("template", "attribute"), STANDARD.values(), ids=STANDARD)
def test_whole_objects_validate_against_the_schemas_as_published(schema, tmp_path, template, attribute):
    (tmp_path / "dump.xml").write_text(DUMP)
    spec, fleet = network(template, attribute, whole_objects=True)
    root = etree.fromstring(written(spec, fleet, BOTH[:1], [tmp_path / "dump.xml"]))
    schema.assertValid(root)
    assert [node.text for node in root.iterfind(f".//{{*}}{attribute}")] == ["3"]
    with pytest.raises(InputError, match=r"whole_objects needs .*ManagedElement=8"):
        written(spec, fleet, BOTH, [tmp_path / "dump.xml"])


def test_a_function_that_the_name_lacks_is_the_dumps(tmp_path):
    (tmp_path / "dump.xml").write_text(DUMP.replace('ENBFunction id="1"', 'ENBFunction id="42"'))
    spec, fleet = network(SITE + ",EUtranCellFDD={cell}", "pci")
    assert read_current(tmp_path / "dump.xml", spec, fleet)[0][0] == 77
    assert b'ENBFunction id="42"' in written(spec, fleet, BOTH[:1], [tmp_path / "dump.xml"])
    assert "taken to have the id 1" in write_changes({"changes": BOTH}, spec, fleet, 0)[1][0]


@pytest.mark.parametrize(
    ("export", "config", "generic", "version"),
    [
        ({"format": "ericsson"}, "configData.xsd", "genericNrm.xsd", "32.615 V4.5"),
        ({"format": "3gpp-32.615"}, "32.615#configData", "32.625#genericNrm", "32.615 V9.2"),
        ({"namespaces": {"genericNrm": "urn:mine"}, "version": "V1"}, "32.616#configData", "urn:mine", "V1"),
    ],
)
def test_the_release_can_be_set(export, config, generic, version):
    root = etree.fromstring(written(*network(LTE, **export)))
    assert root.nsmap[None].endswith(config) and root.nsmap["xn"].endswith(generic)
    assert root[0].get("fileFormatVersion") == version


@pytest.mark.parametrize("template", [None, "ManagedElement=4698,vsDataEUtranCellFDD={cell}"])
def test_a_real_dump(data, template):
    spec, fleet = network(template, "cellId", ["Q0001", "Q0002", "Q9"], "111")
    values, given = read_current(data / "formats/bulk_cm/bulkcm2.xml", spec, fleet)
    assert (values[:2].tolist(), given.ravel().tolist()) == ([[1001], [1002]], [True, True, False])


@pytest.mark.parametrize(
    ("template", "attribute"), [(LTE, "x"), (LTE + ",vsDataAntenna=1", "ret.tilt"), ("MRBTS-{site}/LNCEL-{cell}", "x")]
)
def test_written_changes_read_back_and_names_stay_text(tmp_path, template, attribute):
    spec, fleet = network(template, attribute, [HOSTILE, "B"])
    (tmp_path / "cm.xml").write_bytes(written(spec, fleet))
    assert read_current(tmp_path / "cm.xml", spec, fleet)[0].tolist() == [[3], [5]]
    with pytest.raises(InputError, match="cannot be written"):
        written(*network(template, attribute, ["A\x07", "B"]))


def test_two_values_for_one_object_are_refused():
    with pytest.raises(InputError, match="shared_by"):
        written(*network(SITE + ",vsDataAntenna=1", sites="77"))


RAML = """<?xml version="1.0"?><!DOCTYPE raml SYSTEM 'raml20.dtd'><raml version="2.0" xmlns="raml20.xsd">
<cmData type="actual"><managedObject class="NOKLTE:SIB" version="xL21" distName="PLMN-PLMN/MRBTS-007/LNCEL-A/SIB-0">
<p name="qHyst">2</p><p name="empty"/><list name="scale"><item><p name="high">4</p></item></list></managedObject>
<managedObject class="SIB" distName="PLMN-PLMN/MRBTS-9/LNCEL-A/SIB-0"><p name="qHyst">9</p></managedObject>
</cmData></raml>"""


def test_raml(tmp_path):
    (dump := tmp_path / "dump.xml").write_text(RAML)
    path = "MRBTS-{site}/LNCEL-{cell}/SIB-0"
    assert read_current(dump, *network(path, "scale.high"))[0][0] == 4
    assert read_current(dump, *network("{cell}/SIB-0", "qHyst", ["MRBTS-9/LNCEL-A"], "1"))[0][0] == 9
    assert read_current(dump, *network(None, "qHyst", ["PLMN-PLMN/MRBTS-9/LNCEL-A/SIB-0"], "1"))[0][0] == 9
    plan = ElementTree.fromstring(written(*network(path, "qHyst"), BOTH, [dump]))[0]
    assert [(list(node.attrib.values()), node[0].get("name"), node[0].text) for node in plan[1:]] == [
        (["NOKLTE:SIB", "xL21", "PLMN-PLMN/MRBTS-007/LNCEL-A/SIB-0", "update"], "qHyst", "3"),
        (["SIB", "MRBTS-8/LNCEL-B/SIB-0", "update"], "qHyst", "5"),
    ]
    with pytest.raises(InputError, match="has a / in an id"):
        written(*network(path, units=["A/LNADJ-1", "B"]))
    with pytest.raises(InputError, match="is in a list"):
        written(*network(path, "scale.high"))


def test_mml():
    spec, fleet = network("MOD CELLRESEL:LOCALCELLID={cell}", "QHYST", "12", ["Site 7", "B"], element="{site}")
    assert write_changes({"changes": BOTH}, spec, fleet, 0)[0]["changes.txt"].decode().splitlines() == [
        "MOD CELLRESEL:LOCALCELLID=2,QHYST=5;{B}",
        "MOD CELLRESEL:LOCALCELLID=1,QHYST=3;{Site 7}",
    ]
    by_name = network('SET UCELL:CELLNAME="{cell}"', "SW.Bit", ["7", "a,QHYST=9"])
    assert written(*by_name, [(0, "knob", "1"), (1, "knob", "0")]).decode().splitlines() == [
        'SET UCELL:CELLNAME="7",SW=Bit-1;',
        'SET UCELL:CELLNAME="a,QHYST=9",SW=Bit-0;',
    ]


@pytest.mark.parametrize(
    ("cell", "site"), [("1;RMV CELL:", "S"), ('1",A="2', "S"), ("1\n2", "S"), ("1//", "S"), ("1", "S,T"), ("1", "S}")]
)
def test_no_name_becomes_mml_syntax(cell, site):
    with pytest.raises(InputError, match="cannot be written"):
        written(*network("MOD CELL:LOCALCELLID={cell}", "X", [cell], [site], element="{site}"), BOTH[:1])


def test_objects_must_suit_the_format():
    with pytest.raises(InputError, match="as the format 'raml' names objects"):
        written(*network(LTE, format="raml"))
    files, [note] = write_changes({"changes": BOTH}, *network("EUtranCellFDD={cell}"), 0)
    assert not files and "must begin with SubNetwork" in note


def test_the_examples_of_the_manual_write_their_formats():
    page, facts = (Path(__file__).parents[3] / "docs/vendors.md").read_text(), {"antenna": "2", "local_id": "1"}
    keys = {"unit": "cell", "time": "time", "reward": {"column": "rate"}, "knobs": {"QRXLEVMIN": {"values": [40]}}}
    fleet = Fleet(["A"], pl.DataFrame({"cell": ["A"], "site": "7", **facts}), np.zeros((1, 1)), None)
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    bulk, raml, mml = (
        written(load_spec(keys | tomllib.loads(each)), fleet, [(0, name, "40")])
        for each, name in zip(examples, ["tilt", "QRXLEVMIN", "QRXLEVMIN"], strict=True)
    )
    assert etree.fromstring(bulk).findtext(".//{*}AntennaFunction/*/{*}retTiltValue") == "40"
    assert b'distName="PLMN-PLMN/MRBTS-7/LNBTS-7/LNCEL-1"' in raml
    assert b"MOD CELLRESEL:LOCALCELLID=1,QRXLEVMIN=40;{7}" in mml
