"""Configuration as 3GPP bulk CM XML (TS 32.616, and TS 32.615 before it): reading a dump, and writing changes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote
from trimtab.tune.data.vendors.updates import ManagedObject, ObjectIndex, Updates
from trimtab.tune.spec.objects import ExportSpec, Name, show_name

ROOT = "bulkCmConfigDataFile"
_ARCHIVE = "http://www.3gpp.org/ftp/specs/archive/"
_TOP_CLASSES = ("subnetwork", "mecontext", "managedelement")


@dataclass(frozen=True)
class _Schema:
    prefix: str
    standard: str  # that defines it today
    older: str  # that defined it at the time of TS 32.615
    classes: str  # a pattern


# The last that matches a class is its schema.
_SCHEMAS = {
    "configData": _Schema("", "32.616", "32.615", ""),
    "eutranNrm": _Schema("en", "28.659", "32.765", ".*"),
    "genericNrm": _Schema(
        "xn", "28.623", "32.625", "SubNetwork|MeContext|ManagedElement|ManagementNode|IRPAgent|vsData.*"
    ),
    "nrNrm": _Schema("nn", "28.541", "28.541", "GNB.*Function|NR(Cell|Sector|Freq).*|BWP|EP_(E1|F1|X2|Xn|Ng|S1U).*"),
    "genericRanNrm": _Schema("gr", "28.663", "32.796", "(Antenna|SectorEquipment|Tma|CommonBS)Function|GSMCellPart"),
    "utranNrm": _Schema("un", "28.653", "32.645", "(Rnc|NodeB)Function|Utran.*|IubLink"),
    "geranNrm": _Schema("gn", "28.656", "32.655", "BssFunction|BtsSiteMgr|GsmCell|GsmRelation"),
    "sonPolicyNrm": _Schema("sp", "28.629", "32.526", "SON.*|.*ESPolicies|EUtranCellSON|EnergySavingProperties"),
}
_VERSIONS = {"3gpp": "32.616 V15.0", "3gpp-32.615": "32.615 V9.2", "ericsson": "32.615 V4.5"}
# Classes that the standards do not allow straight under a managed element.
_PARENTS = {
    "eutrancellfdd": "ENBFunction",
    "eutrancelltdd": "ENBFunction",
    "nrcelldu": "GNBDUFunction",
    "nrsectorcarrier": "GNBDUFunction",
    "bwp": "GNBDUFunction",
    "nrcellcu": "GNBCUCPFunction",
}


def read_objects(events: Iterator[tuple[str, Element]]) -> Iterator[ManagedObject]:
    """The objects that have attributes. A vendor's container has its `vsDataType` as its class."""
    name: list[tuple[str, str]] = []
    inside = 0
    for event, node in events:
        tag = _local(node)
        if tag == "attributes":
            inside += 1 if event == "start" else -1
            if event == "end" and name and not inside:
                holder = node
                if kind := node.findtext("{*}vsDataType", "").strip():
                    name[-1] = (kind, name[-1][1])
                    holder = next((child for child in node if _local(child).lower() == kind.lower()), node)
                yield ManagedObject(tuple(name), list(_leaves(holder, "")), node)
        elif "id" in node.attrib and not inside:
            if event == "start":
                name.append((tag, node.attrib["id"].strip()))
            else:
                name.pop()
                node.clear()


def can_place(name: Name) -> bool:
    """Whether a file can begin with the first part of `name`."""
    return name[0][0].lower() in _TOP_CLASSES


def with_parents(name: Name, dump: ObjectIndex | None) -> Name:
    """`name` with any function that the standard puts between a managed element and a cell: the dump's, or else 1."""
    for at in range(1, len(name)):
        if name[at - 1][0].lower() == "managedelement" and (parent := _PARENTS.get(name[at][0].lower())):
            found = dump.find(name) if dump else []
            return (*name[:at], (parent, dict(found[0].name).get(parent, "1") if found else "1"), *name[at:])
    return name


def write_updates(updates: Updates, export: ExportSpec, dump: ObjectIndex | None, stamp: int) -> bytes:
    """A file that makes the updates. An object with none is only named."""
    dialect = export.format or "3gpp"
    root = Element(ROOT)
    header = SubElement(
        root, "fileHeader", fileFormatVersion=export.version or _VERSIONS[dialect], senderName="Trimtab"
    )
    if dialect == "ericsson":
        header.set("vendorName", "Ericsson")
    prefix = export.dn_prefix or ("Undefined" if dialect == "ericsson" else None)
    nodes: dict[Name, Element] = {}
    for name, values in updates.items():
        for depth in range(1, len(name) + 1):
            if name[:depth] not in nodes:
                # A configData holds one root.
                above = nodes[name[: depth - 1]] if depth > 1 else SubElement(root, "configData")
                if depth == 1 and prefix:
                    above.set("dnPrefix", prefix)
                nodes[name[:depth]] = _add_object(above, name[:depth], export, dump, name[:depth] in updates)
        if values:
            _update(nodes[name], values)
    SubElement(root, "fileFooter", dateTime=datetime.fromtimestamp(stamp, UTC).isoformat())
    used = {node.tag.rpartition(":")[0] for node in root.iter()}
    root.attrib = {f"xmlns:{each}".rstrip(":"): uri for each, uri in _namespaces(export).items() if each in used}
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"


def _namespaces(export: ExportSpec) -> dict[str, str]:
    if unknown := export.namespaces.keys() - _SCHEMAS.keys():
        raise InputError(f"[export]: `namespaces` has {listing(unknown)}. The schemas are {listing(_SCHEMAS)}.")
    namespaces = {}
    for name, schema in _SCHEMAS.items():
        number = schema.older if export.format == "3gpp-32.615" else schema.standard
        usual = f"{name}.xsd" if export.format == "ericsson" else f"{_ARCHIVE}{number[:2]}_series/{number}#{name}"
        shared = export.namespace if schema.prefix not in ("", "xn") else None
        namespaces[schema.prefix] = export.namespaces.get(name) or shared or usual
    vendor = "EricssonSpecificAttributes.xsd" if export.format == "ericsson" else "urn:trimtab:vendor"
    return namespaces | {"vs": export.vendor_namespace or vendor}


def _add_object(above: Element, name: Name, export: ExportSpec, dump: ObjectIndex | None, updated: bool) -> Element:
    kind, identity = name[-1]
    if kind.lower().startswith("vsdata"):  # a container must say what it is, even where only its children change
        node = SubElement(above, "xn:VsDataContainer", id=identity)
        described = SubElement(node, "xn:attributes")
        SubElement(described, "xn:vsDataType").text = kind
        usual = "EricssonSpecificAttributes" if export.format == "ericsson" else "1.0"
        SubElement(described, "xn:vsDataFormatVersion").text = export.vendor_format or usual
        SubElement(described, f"vs:{kind}")
        return node
    prefix = _prefix(kind)
    node = SubElement(above, f"{prefix}:{kind}", id=identity)
    # The schemas demand the attributes of an NR object even where only its children change.
    if export.whole_objects and (updated or prefix == "nn"):
        found = dump.find(name) if dump else []
        if len(found) != 1 or found[0].node is None:
            raise InputError(
                f"[export]: whole_objects needs {quote(show_name(name))} in a bulk CM dump, once. Pass --current."
            )
        _copy(found[0].node, node)
    return node


@cache
def _prefix(kind: str) -> str:
    return [each.prefix for each in _SCHEMAS.values() if re.fullmatch(each.classes, kind, re.IGNORECASE)][-1]


def _update(node: Element, values: dict[str, str]) -> None:
    node.set("modifier", "update")
    tag = f"{node.tag.partition(':')[0]}:attributes"
    if not len(node) or node[0].tag != tag:
        node.insert(0, Element(tag))
    holder = node[0][-1] if node.tag == "xn:VsDataContainer" else node[0]
    is_new = not len(holder)
    for attribute, value in values.items():
        leaf = holder
        for member in attribute.split("."):
            siblings = () if is_new and member == attribute else leaf
            found = [child for child in siblings if child.tag.partition(":")[2].lower() == member.lower()]
            leaf = found[0] if found else SubElement(leaf, f"{leaf.tag.partition(':')[0]}:{member}")
        leaf.text = value


def _copy(source: Element, parent: Element) -> None:
    """Into the namespaces of the file that is being written."""
    schema = _SCHEMAS.get(re.sub(r"^.*[#{]|(\.xsd)?}.*", "", source.tag))
    node = SubElement(parent, f"{schema.prefix}:{_local(source)}" if schema else source.tag)
    node.text = None if len(source) else source.text
    for child in source:
        _copy(child, node)


def _local(node: Element) -> str:
    return node.tag.rpartition("}")[2]


def _leaves(parent: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for child in parent:
        if len(child):
            yield from _leaves(child, f"{prefix}{_local(child)}.")
        elif text := (child.text or "").strip():
            yield prefix + _local(child), text
