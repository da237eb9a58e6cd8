"""What all configuration formats share: managed objects, and the updates that a list of changes makes to them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from xml.etree.ElementTree import Element

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.tune.data.log import Fleet
from trimtab.tune.spec.objects import PLACEHOLDER, XML_NAME, Name, check_attribute, fill, show_name
from trimtab.tune.spec.schema import Spec

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")

Updates = dict[Name, dict[str, str]]  # each object's new values, by attribute


@dataclass(frozen=True)
class ManagedObject:
    """As a dump has it."""

    name: Name
    values: list[tuple[str, str]]  # by attribute, with a.b for a member
    node: Element | None  # what a file of changes may need to repeat


class ObjectIndex:
    """Finds objects by a name that may leave out parts above the last, and that has classes in any letter case."""

    def __init__(self, objects: Iterable[ManagedObject]) -> None:
        # Objects such as Antenna=1 repeat on every site, so each is filed under each of its ancestors.
        self._filed: dict[tuple[object, ...], list[ManagedObject]] = defaultdict(list)
        for each in objects:
            name = _folded(each.name)
            for part in {*name, ("", name[-1][1])}:
                self._filed[part, name[-1][1]].append(each)

    def find(self, name: Name) -> list[ManagedObject]:
        """A name of one part with no class finds every object of that id."""
        wanted = _folded(name)
        fewest = min((self._filed.get((part, wanted[-1][1]), []) for part in wanted), key=len)
        return [each for each in fewest if not wanted[-1][0] or _is_within(wanted, _folded(each.name))]


def template_of(spec: Spec, knob: str) -> str | None:
    return spec.knobs[knob].object or spec.export.object


def object_of(template: str, spec: Spec, fleet: Fleet, unit: int) -> Name | None:
    """None where a column that the name needs is empty. A command's network element comes first, with the class NE."""
    element = spec.export.element
    columns = {
        name: fleet.units[unit] if name == spec.unit_name else fleet.facts[name][unit]
        for name in PLACEHOLDER.findall(template + (element or ""))
    }
    if None in columns.values():
        return None
    home = (("NE", PLACEHOLDER.sub(lambda found: columns[found[1]], element).strip()),) if element else ()
    return home + fill(template, columns)


def list_updates(changes: Sequence[tuple[int, str, str]], spec: Spec, fleet: Fleet) -> Updates:
    """Each (unit, knob, value) under its object."""

    @cache
    def named(template: str, unit: int) -> Name:
        name, who = object_of(template, spec, fleet, unit), quote(fleet.units[unit])
        if name is None:
            raise InputError(f"Unit {who} has no value for a column of {quote(template)}. Add it to the static table.")
        if CONTROL.search(show_name(name)) or not all(XML_NAME.fullmatch(kind) and own for kind, own in name):
            raise InputError(f"The object of unit {who}, {quote(show_name(name))}, cannot be written. Rename it.")
        return name

    places = {knob: _place(spec, knob) for knob in dict.fromkeys(knob for _, knob, _ in changes)}
    objects: Updates = defaultdict(dict)
    for unit, knob, value in changes:
        template, attribute = places[knob]
        name = named(template, unit)
        if objects[name].setdefault(attribute, value) != value:
            raise InputError(
                f"Unit {quote(fleet.units[unit])} shares {show_name(name)} with a unit that gets another {knob}. "
                f"Set shared_by in [knobs.{knob}] and plan again, or correct `object`."
            )
    return dict(sorted(objects.items()))


def _place(spec: Spec, knob: str) -> tuple[str, str]:
    """The template of a knob's object, and its attribute."""
    template = template_of(spec, knob)
    if template is None:
        raise InputError(f"The spec names no object for {quote(knob)}. Set `object` in [export] or [knobs.{knob}].")
    if any(map(CONTROL.search, spec.knobs[knob].labels or ())):
        raise InputError(f"A choice of {quote(knob)} has a control character, and cannot be written. Remove it.")
    try:
        return template, check_attribute(spec.knobs[knob].attribute or knob)
    except ValueError as error:
        raise InputError(f"{error}. Set `attribute` in [knobs.{knob}].") from None


def _folded(name: Name) -> Name:
    return tuple((kind.lower(), identity) for kind, identity in name)


def _is_within(wanted: Name, name: Name) -> bool:
    parts = iter(name)
    return wanted[-1] == name[-1] and all(part in parts for part in wanted)
