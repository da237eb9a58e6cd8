"""Configuration as 3GPP TS 32.615 bulk CM XML: reading a dump, and writing changes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.io.tables.xml import iter_events
from trimtab.tune.data.log import Fleet
from trimtab.tune.spec.objects import PLACEHOLDER, XML_NAME, Name, check_attribute, fill
from trimtab.tune.spec.schema import Spec

_CONFIG = "http://www.3gpp.org/ftp/specs/archive/32_series/32.615#configData"
_GENERIC = "http://www.3gpp.org/ftp/specs/archive/32_series/32.625#genericNrm"
_GENERIC_CLASSES = {"subnetwork", "mecontext", "managedelement", "managementnode"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _template(spec: Spec, knob: str) -> str | None:
    return spec.knobs[knob].object or spec.export.object


def _object(template: str, spec: Spec, fleet: Fleet, unit: int) -> Name | None:
    """None where a column that the name needs is empty."""
    columns = {
        name: fleet.units[unit] if name == spec.unit_name else fleet.facts[name][unit]
        for name in PLACEHOLDER.findall(template)
    }
    return None if None in columns.values() else fill(template, columns)


def _show(name: Name) -> str:
    return ",".join(f"{kind}={identity}" for kind, identity in name)


def _folded(name: Name) -> Name:
    return tuple((kind.lower(), identity) for kind, identity in name)


def read_dump(paths: Sequence[Path], spec: Spec, fleet: Fleet) -> pl.DataFrame:
    """Each unit's knobs as text, null where the dump has none. With no `object`, a unit is found by its id."""
    attributes = {knob: (details.attribute or knob).lower() for knob, details in spec.knobs.items()}
    found: dict[tuple[str, str], list[tuple[Name, str]]] = defaultdict(list)
    for path in paths:
        for name, attribute, value in _attributes(path):
            if attribute.lower() in attributes.values():
                found[name[-1][1], attribute.lower()].append((name, value))
    columns: dict[str, list[str | None]] = {knob: [] for knob in spec.knobs}
    for knob, attribute in attributes.items():
        template = _template(spec, knob)
        # Objects such as Antenna=1 repeat on every site, so look them up by the whole name.
        index: dict[Name, list[tuple[Name, str]]] = defaultdict(list)
        for (identity, other), matches in found.items():
            for name, value in matches if other == attribute else []:
                for tail in [_folded(name[start:]) for start in range(len(name))] if template else [(("", identity),)]:
                    index[tail].append((name, value))
        for unit, text in enumerate(fleet.units):
            wanted = _object(template, spec, fleet, unit) if template else (("", text),)
            matches = index.get(_folded(wanted or ()), [])
            if len({value for _, value in matches}) > 1:
                raise InputError(
                    f"{paths[0]}: unit {quote(text)} has several values of {quote(knob)}, in {_show(matches[0][0])} "
                    f"and {_show(matches[-1][0])}. Give its whole name as `object` in the spec's [export]."
                )
            columns[knob].append(matches[0][1] if matches else None)
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    for knob, attribute in attributes.items():
        if frame[knob].null_count() == len(frame):
            raise InputError(
                f"{paths[0]}: no unit's object has the attribute {quote(spec.knobs[knob].attribute or attribute)}. "
                f"Check `attribute` in [knobs.{knob}] and `object` in [export]."
            )
    return frame.insert_column(0, pl.Series(spec.unit_name, fleet.units))


def _attributes(path: Path) -> Iterator[tuple[Name, str, str]]:
    """Each object's name, with each attribute and its value. A vendor's container has its `vsDataType` as its class."""
    objects: list[tuple[str, str]] = []
    inside, is_dump = 0, False
    for event, node in iter_events(path):
        is_dump |= node.tag == "bulkCmConfigDataFile"
        if not is_dump:
            raise InputError(f"{path}: this XML starts with <{node.tag}>, so it is not a bulk CM file.")
        if node.tag == "attributes":
            inside += 1 if event == "start" else -1
            if event == "end" and objects and not inside:
                holder = node
                if kind := node.findtext("vsDataType", "").strip():
                    objects[-1] = (kind, objects[-1][1])
                    holder = next((child for child in node if child.tag.lower() == kind.lower()), node)
                yield from ((tuple(objects), attribute, value) for attribute, value in _leaves(holder, ""))
        elif "id" in node.attrib and not inside:
            if event == "start":
                objects.append((node.tag, node.attrib["id"].strip()))
            else:
                objects.pop()
                node.clear()


def _leaves(parent: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for child in parent:
        if len(child):
            yield from _leaves(child, f"{prefix}{child.tag}.")
        elif text := (child.text or "").strip():
            yield prefix + child.tag, text


def write_changes(changes: Sequence[tuple[int, str, str]], spec: Spec, fleet: Fleet, stamp: int) -> bytes:
    """A file that sets each (unit, knob, value), and nothing else."""
    namespaces = {"": _CONFIG, ":xn": _GENERIC, ":en": spec.export.namespace, ":vs": spec.export.vendor_namespace}
    root = Element("bulkCmConfigDataFile", {f"xmlns{prefix}": address for prefix, address in namespaces.items()})
    SubElement(root, "fileHeader", fileFormatVersion="32.615 V9.2", senderName="Trimtab")
    nodes: dict[Name, Element] = {(): SubElement(root, "configData")}
    if spec.export.dn_prefix:
        nodes[()].set("dnPrefix", spec.export.dn_prefix)
    holders: dict[Name, Element] = {}
    for name, values in _by_object(changes, spec, fleet).items():
        for depth, (kind, identity) in enumerate(name, 1):
            if name[:depth] not in nodes:
                vendor = kind.lower().startswith("vsdata")
                tag = "xn:VsDataContainer" if vendor else f"{'xn' if kind.lower() in _GENERIC_CLASSES else 'en'}:{kind}"
                node = nodes[name[:depth]] = SubElement(nodes[name[: depth - 1]], tag, id=identity)
                if vendor:  # a container must say what it is, even where only its children change
                    described = SubElement(node, "xn:attributes")
                    SubElement(described, "xn:vsDataType").text = kind
                    SubElement(described, "xn:vsDataFormatVersion").text = spec.export.vendor_format
                    holders[name[:depth]] = SubElement(described, f"vs:{kind}")
        nodes[name].set("modifier", "update")
        if name not in holders:
            holders[name] = Element(f"{nodes[name].tag.partition(':')[0]}:attributes")
            nodes[name].insert(0, holders[name])
        for attribute, value in values.items():
            node = holders[name]
            for member in attribute.split("."):
                tag = f"{node.tag.partition(':')[0]}:{member}"
                existing = [child for child in node if child.tag == tag] if "." in attribute else []
                node = existing[0] if existing else SubElement(node, tag)
            node.text = value
    SubElement(root, "fileFooter", dateTime=datetime.fromtimestamp(stamp, UTC).isoformat())
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"


def _by_object(changes: Sequence[tuple[int, str, str]], spec: Spec, fleet: Fleet) -> dict[Name, dict[str, str]]:
    @cache
    def named(template: str, unit: int) -> Name:
        name, who = _object(template, spec, fleet, unit), quote(fleet.units[unit])
        if name is None:
            raise InputError(f"Unit {who} has no value for a column of {quote(template)}. Add it to the static table.")
        if _NOT_XML.search(_show(name)) or not all(XML_NAME.fullmatch(kind) for kind, _ in name):
            raise InputError(f"The object of unit {who}, {quote(_show(name))}, cannot be written as XML. Rename it.")
        return name

    places = {knob: _place(spec, knob) for knob in dict.fromkeys(knob for _, knob, _ in changes)}
    objects: dict[Name, dict[str, str]] = defaultdict(dict)
    for unit, knob, value in changes:
        template, attribute = places[knob]
        name = named(template, unit)
        if objects[name].setdefault(attribute, value) != value:
            raise InputError(
                f"Unit {quote(fleet.units[unit])} shares {_show(name)} with a unit that gets another {knob}. "
                f"Set shared_by in [knobs.{knob}] and plan again, or correct `object`."
            )
    return dict(sorted(objects.items()))


def _place(spec: Spec, knob: str) -> tuple[str, str]:
    """The template of a knob's object, and its attribute."""
    template = _template(spec, knob)
    if template is None:
        raise InputError(f"The spec names no object for {quote(knob)}. Set `object` in [export] or [knobs.{knob}].")
    if any(map(_NOT_XML.search, spec.knobs[knob].labels or ())):
        raise InputError(f"A choice of {quote(knob)} has a control character, and cannot be written as XML. Remove it.")
    try:
        return template, check_attribute(spec.knobs[knob].attribute or knob)
    except ValueError as error:
        raise InputError(f"{error}. Set `attribute` in [knobs.{knob}].") from None
