"""A network's configuration in any format: live settings from a dump, and files that make a list of changes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.io.tables.xml import iter_events
from trimtab.tune.data.log import Fleet
from trimtab.tune.data.vendors import bulk_cm, mml, raml
from trimtab.tune.data.vendors.updates import ManagedObject, ObjectIndex, list_updates, object_of, template_of
from trimtab.tune.spec.objects import PLACEHOLDER, Format, format_of, show_name, split_path
from trimtab.tune.spec.schema import Spec

Changes = Sequence[tuple[int, str, str]]  # unit, knob and value


def read_dump(paths: Sequence[Path], spec: Spec, fleet: Fleet) -> pl.DataFrame:
    """Each unit's knobs as text, null where the dump has none. With no `object`, a unit is found by its id."""
    attributes = {knob: (details.attribute or knob).lower() for knob, details in spec.knobs.items()}
    wanted = set(attributes.values())
    index = ObjectIndex(
        ManagedObject(each.name, values, None)
        for each in _read_objects(paths)
        if (values := [(name.lower(), value) for name, value in each.values if name.lower() in wanted])
    )
    columns: dict[str, list[str | None]] = {knob: [] for knob in spec.knobs}
    found: dict[str | None, list[list[ManagedObject]]] = {}
    for knob, attribute in attributes.items():
        if (template := template_of(spec, knob)) not in found:
            found[template] = [_objects_of(index, template, spec, fleet, unit) for unit in range(len(fleet.units))]
        for unit, objects in zip(fleet.units, found[template], strict=True):
            matches = [(each.name, value) for each in objects for name, value in each.values if name == attribute]
            if len({value for _, value in matches}) > 1:
                raise InputError(
                    f"{paths[0]}: unit {quote(unit)} has several values of {quote(knob)}, in "
                    f"{show_name(matches[0][0])} and {show_name(matches[-1][0])}. "
                    "Give its whole name as `object` in the spec's [export]."
                )
            columns[knob].append(matches[0][1] if matches else None)
        if not any(columns[knob]):
            raise InputError(
                f"{paths[0]}: no unit's object has the attribute {quote(spec.knobs[knob].attribute or knob)}. "
                f"Check `attribute` in [knobs.{knob}] and `object` in [export]."
            )
    return pl.DataFrame({spec.unit_name: fleet.units, **columns})


def write_changes(
    lists: Mapping[str, Changes], spec: Spec, fleet: Fleet, stamp: int, dumps: Sequence[Path] = ()
) -> tuple[dict[str, bytes], list[str]]:
    """A file for each named list of changes, in the spec's format, and notes on them. `dumps` are the live network."""
    templates = [template for knob in spec.knobs if (template := template_of(spec, knob))]
    if not templates:
        return {}, ["No file for the network is written, as the spec names no `object` in [export]."]
    chosen, export = _format(spec, templates), spec.export
    updates = {stem: list_updates(changes, spec, fleet) for stem, changes in lists.items()}
    if chosen == "mml":
        return {f"{stem}.txt": mml.write_updates(each) for stem, each in updates.items()}, []
    names = {name for each in updates.values() for name in each}
    ids, notes = {identity for name in names for _, identity in name}, []
    keep_all = export.whole_objects  # a function's id may not be in the template
    dump = ObjectIndex(each for each in _read_objects(dumps) if keep_all or each.name[-1][1] in ids) if dumps else None
    if chosen == "raml":
        if not (export.version or dump):
            notes.append(
                "The objects have no version, which NetAct may need. Set `version` in [export], or give a dump."
            )
        return {f"{stem}.xml": raml.write_updates(each, export, dump, stamp) for stem, each in updates.items()}, notes
    # Even a file that changes nothing needs a root.
    example = next(filter(None, (object_of(templates[0], spec, fleet, unit) for unit in range(len(fleet.units)))), None)
    if not (example and all(map(bulk_cm.can_place, {example, *names}))):
        return {}, ["No bulk CM file is written: `object` must begin with SubNetwork, MeContext or ManagedElement."]
    whole = {name: bulk_cm.with_parents(name, dump) for name in sorted(names)}
    if not dump and (guessed := next((name for name in whole.values() if name not in names), None)):
        notes.append(f"`object` lacks a function, which is taken to have the id 1, as in {show_name(guessed)}.")
    files = {}
    for stem, each in updates.items():
        placed = {whole[name]: values for name, values in each.items()}
        chosen_export = export if placed else export.model_copy(update={"whole_objects": False})
        files[f"{stem}.xml"] = bulk_cm.write_updates(placed or {example[:1]: {}}, chosen_export, dump, stamp)
    return files, notes


def _format(spec: Spec, templates: list[str]) -> Format:
    """A template that is only a placeholder fits bulk CM and RAML alike."""
    styles = {format_of(each) for each in templates if not PLACEHOLDER.fullmatch(each.strip())}
    chosen = spec.export.format or min(styles, default="3gpp")
    if styles - {chosen if chosen in ("raml", "mml") else "3gpp"} or (
        chosen == "mml" and set(map(format_of, templates)) != {"mml"}
    ):
        raise InputError(f"Not every `object` is written as the format {chosen!r} names objects. Correct the spec.")
    if spec.export.element and chosen != "mml":
        raise InputError("[export]: `element` is for MML. In other formats, the element is a part of `object`.")
    return chosen


def _objects_of(index: ObjectIndex, template: str | None, spec: Spec, fleet: Fleet, unit: int) -> list[ManagedObject]:
    if template is None:
        return index.find((("", fleet.units[unit]),)) or index.find(split_path(fleet.units[unit]))
    name = object_of(template, spec, fleet, unit)
    return index.find(name) if name else []


def _read_objects(paths: Sequence[Path]) -> Iterator[ManagedObject]:
    for path in paths:
        events = iter_events(path, namespaces=True)
        root = next(events)[1].tag.rpartition("}")[2]
        if root not in (bulk_cm.ROOT, raml.ROOT):
            raise InputError(f"{path}: this XML starts with <{root}>, so it is neither a bulk CM nor a RAML file.")
        yield from (raml if root == raml.ROOT else bulk_cm).read_objects(events)
