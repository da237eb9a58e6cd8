"""Configuration as Nokia's RAML 2.0 and 2.1: reading a dump, and writing a plan."""

from collections.abc import Iterator
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.tune.data.vendors.updates import ManagedObject, ObjectIndex, Updates
from trimtab.tune.spec.objects import ExportSpec, split_path

ROOT = "raml"
_PROLOGUE = b'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE raml SYSTEM "raml20.dtd">\n'


def read_objects(events: Iterator[tuple[str, Element]]) -> Iterator[ManagedObject]:
    """A parameter in the items of a list is `list.parameter`."""
    for event, node in events:
        if event == "end" and node.tag.rpartition("}")[2] == "managedObject":
            values = [(each.get("name", ""), each.text) for each in node.iterfind("{*}p")]
            for items in node.iterfind("{*}list"):
                values += [(f"{items.get('name')}.{each.get('name')}", each.text) for each in items.iterfind("*/{*}p")]
            given = [(attribute, text.strip()) for attribute, text in values if text and text.strip()]
            yield ManagedObject(split_path(node.get("distName", "")), given, Element("managedObject", node.attrib))
            node.clear()


def write_updates(updates: Updates, export: ExportSpec, dump: ObjectIndex | None, stamp: int) -> bytes:
    """A plan that makes the updates. Each object has the whole name, class and version that the dump gives it."""
    time = datetime.fromtimestamp(stamp, UTC)
    root = Element(ROOT, version="2.0", xmlns="raml20.xsd")
    plan = SubElement(root, "cmData", type="plan", scope="all", name=f"Trimtab_{time:%Y%m%d_%H%M}")
    SubElement(SubElement(plan, "header"), "log", dateTime=time.isoformat(), action="created", appInfo="Trimtab")
    for name, values in updates.items():
        path = "/".join(f"{kind}-{identity}" for kind, identity in name)
        if split_path(path) != name:
            raise InputError(f"The object {quote(path)} has a / in an id, which RAML takes for a separator. Rename it.")
        found = dump.find(name) if dump else []
        known = found[0].node.attrib if len(found) == 1 and found[0].node is not None else {}
        described = {
            "class": known.get("class", name[-1][0]),
            "version": export.version or known.get("version"),
            "distName": known.get("distName", path),
            "operation": "update",
        }
        node = SubElement(plan, "managedObject", {key: text for key, text in described.items() if text})
        for attribute, value in values.items():
            if "." in attribute:
                raise InputError(
                    f"The attribute {quote(attribute)} is in a list, which a RAML plan may replace whole, losing its "
                    "other values. Freeze that knob, or set it from changes.csv and leave out `object`."
                )
            SubElement(node, "p", name=attribute).text = value
    indent(root)
    return _PROLOGUE + tostring(root, encoding="unicode").encode() + b"\n"
