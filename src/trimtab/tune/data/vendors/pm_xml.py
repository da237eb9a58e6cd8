"""Counter files after 3GPP TS 32.435 and TS 28.532, as `measType` with `r`, or as `measTypes` with `measResults`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import Element
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import TypeAdapter

from trimtab.errors import InputError
from trimtab.io.tables.names import fold, listing, quote
from trimtab.io.tables.xml import iter_events
from trimtab.io.zones import UTC, zone_rules
from trimtab.tune.data.vendors.pm_names import MeasuredObject, unique_template

_DURATION = TypeAdapter(timedelta)  # ISO 8601
_CELL = re.compile("cell?(?!.*relation)", re.IGNORECASE)
_EMPTY = {"", "nil", "null"}
_ROOTS = ("measCollecFile", "measDataFile", "MeasDataFile")
_UNIT, _START = "\0unit", "\0start"
_object = lru_cache(maxsize=1 << 17)(MeasuredObject)  # so that a name is taken apart once, not once a period


@dataclass(frozen=True)
class Counters:
    frame: pl.DataFrame  # a row per unit and period, stamped at its start
    period: int
    suspect: int  # values that the equipment flagged, which are left out
    template: str | None  # the `xml_unit` that named the units, where none was given and their own ids repeat
    notes: list[str]


@dataclass(frozen=True)
class _Reading:
    """One object's counters in one period."""

    path: Path
    object: MeasuredObject
    start: int
    seconds: int
    values: dict[str, float | None]
    suspect: bool


def read_counters(
    paths: Sequence[Path], unit: str, time: str, wanted: Collection[str] | None, timezone: str, template: str | None
) -> Counters:
    """The counters in `wanted` (None for all), and as text each class in an object's name, and the whole name, `dn`.

    A unit is named by `template`, such as `{ManagedElement}-{NRCellCU}`. By default it is the id of the class that
    `unit` names, or else the object's own id, after those of its ancestors where it repeats. A histogram gives its bins
    as `name[0]`, ..., and their sum as `name`.
    """
    spellings = None if wanted is None else {fold(name): name for name in wanted}
    readings = [reading for path in paths for reading in _readings(path, spellings, zone_rules(timezone))]
    objects = {reading.object: reading.path for reading in readings}
    last = unit if any(each.parts[-1][0] == unit for each in objects) else "id"
    chosen = template or unique_template(objects, last)
    units = {each: name for each in objects if (name := each.unit(chosen)) is not None}
    homes: dict[str, MeasuredObject] = {}
    for each, name in sorted(units.items(), key=lambda pair: pair[0].dn):  # the least stands for a unit of several
        if (home := homes.setdefault(name, each)).site != each.site:
            first, second = (",".join(filter(None, [one.prefix, one.dn])) for one in (home, each))
            raise InputError(
                f"{objects[each]}: both {quote(first)} and {quote(second)} would be the unit {quote(name)}. Tell them "
                f'apart in the spec, as in xml_unit = "{unique_template(objects, each.parts[-1][0])}".'
            )
    readings = [reading for reading in readings if reading.object in units]
    if not readings:
        raise InputError(
            f"{paths[0]}: no object has a counter that the spec names. `trimtab tune init` lists the counters; "
            "check xml_unit too."
        )
    period, frame, notes = _at_one_rate(_by_rate(readings, units), str(paths[0]))
    names = pl.DataFrame([{**each.ids, _UNIT: name} for name, each in homes.items()], infer_schema_length=None)
    names = names.drop("id", "dnPrefix", *(name for name in frame.columns if name != _UNIT), strict=False)
    frame = frame.join(names, on=_UNIT, maintain_order="left")
    frame = frame.with_columns(pl.col(_UNIT).alias(unit), (pl.col(_START) * 10**6).cast(UTC).alias(time))
    suspect = sum(value is not None for each in readings if each.suspect for value in each.values.values())
    derived = None if template or chosen == f"{{{last}}}" else chosen
    if derived and wanted is not None:
        notes.append(
            f"{paths[0]}: ids repeat between objects, so units have names such as {quote(min(homes))}. "
            f'Set xml_unit = "{derived}" in the spec, so that they have the same names in any set of files.'
        )
    return Counters(frame.drop(_UNIT, _START), period, suspect, derived, notes)


def likely_class(path: Path) -> str:
    """The class of object that a file is most about: a cell if there is one, and then the one with most counters."""
    counts: Counter[str] = Counter()
    for reading in _readings(path, None, zone_rules("UTC")):
        counts[reading.object.parts[-1][0]] += sum("[" not in name for name in reading.values)
    return max(counts, key=lambda kind: (bool(_CELL.search(kind)), counts[kind]), default="unit")


def _by_rate(readings: Sequence[_Reading], units: dict[MeasuredObject, str]) -> dict[int, pl.DataFrame]:
    """For each length of period, a row for each unit and start."""
    rates: dict[int, dict[tuple[str, int], dict[str, object]]] = defaultdict(dict)
    for reading in readings:
        name = units[reading.object]
        row = rates[reading.seconds].setdefault((name, reading.start), {_UNIT: name, _START: reading.start})
        for counter, value in reading.values.items():
            if reading.suspect or value is None:
                row.setdefault(counter, None)
            elif row.get(counter) in (None, value):
                row[counter] = value
            else:
                raise InputError(
                    f"{reading.path}: unit {quote(name)} has two values of {quote(counter)} for one period, "
                    f"{row[counter]} and {value} (in {quote(reading.object.dn)}). Leave out one file, or name units "
                    "with xml_unit in the spec."
                )
    return {
        seconds: pl.DataFrame(list(rows.values()), infer_schema_length=None).cast({pl.Null: pl.Float64})
        for seconds, rows in sorted(rates.items())
    }


def _at_one_rate(rates: dict[int, pl.DataFrame], name: str) -> tuple[int, pl.DataFrame, list[str]]:
    """The shortest period at which every counter can be had. Those that are only counted faster are averaged.

    A sum would be wrong for a gauge. A mean is only in other units, which leaves relative changes as they are.
    """
    counters = {seconds: frame.drop(_UNIT, _START).columns for seconds, frame in rates.items()}
    shortest = {counter: seconds for seconds, names in reversed(counters.items()) for counter in names}
    period = max(shortest.values(), default=min(rates))
    frame, notes = rates[period], []
    for seconds, rows in rates.items():
        faster = [counter for counter in counters[seconds] if counter not in frame.columns and seconds < period]
        if seconds != period and (
            (faster and period % seconds) or not (faster or _covers(frame, period, rows, seconds))
        ):
            raise InputError(
                f"{name}: the same counters are counted over {seconds} s for some units or times, and over {period} s "
                "for others. Keep one rate in the log, and name the other files in [[counter_tables]]."
            )
        if faster:
            start = pl.col(_START) - (pl.col(_START) - frame[_START][0]) % period
            means = rows.group_by(_UNIT, start, maintain_order=True).agg(pl.col(faster).mean())
            frame = frame.join(means, on=[_UNIT, _START], how="full", coalesce=True, maintain_order="left_right")
            notes.append(f"{name}: counted over {seconds} s, and averaged over {period} s: {listing(faster, 5)}.")
    return period, frame, notes


def _covers(frame: pl.DataFrame, period: int, other: pl.DataFrame, seconds: int) -> bool:
    """Whether `other` only counts again what `frame` has."""
    longer, origin = max(period, seconds), (frame if period > seconds else other)[_START][0]
    ours, theirs = (each.select(_UNIT, (pl.col(_START) - origin) // longer) for each in (frame, other))
    return theirs.join(ours, on=[_UNIT, _START], how="anti").is_empty()


def _readings(path: Path, wanted: dict[str, str] | None, zone: ZoneInfo) -> Iterator[_Reading]:
    prefix, sender, element, is_counters = "", "", "", False
    for event, node in iter_events(path):
        if event == "start":
            is_counters |= node.tag in _ROOTS
            if not is_counters:
                raise InputError(
                    f"{path}: this XML starts with <{node.tag}>, so it is no counter file after TS 32.435 or TS 28.532."
                )
            if node.tag == "fileHeader":
                prefix, sender, element = node.get("dnPrefix", "").strip(), "", ""
            elif node.tag == "fileSender":
                sender = (node.get("localDn") or node.get("senderName") or "").strip()
            elif node.tag in ("managedElement", "measEntity"):
                element = (node.get("localDn") or node.get("userLabel") or sender).strip()
        elif node.tag == "measInfo":
            yield from _measurements(path, node, prefix, element, wanted, zone)
            node.clear()


def _measurements(
    path: Path, info: Element, prefix: str, element: str, wanted: dict[str, str] | None, zone: ZoneInfo
) -> Iterator[_Reading]:
    listed = info.findtext("measTypes", "").split()
    names = {str(position): name for position, name in enumerate(listed, 1)}
    names |= {node.get("p", ""): (node.text or "").strip() for node in info.iterfind("measType")}
    if wanted is not None:
        stems = {name.partition("[")[0] for name in wanted}
        names = {position: name for position, name in names.items() if fold(name) in stems}
    if not names:
        return
    start, seconds = _period(path, info, zone)
    for measured in info.iterfind("measValue"):
        local = measured.get("measObjLdn", "").strip()
        texts = {node.get("p", ""): node.text or "" for node in measured.iterfind("r")}
        if (results := measured.findtext("measResults")) is not None:
            if len(results.split()) != len(listed):
                raise InputError(
                    f"{path}: {quote(local)} has {len(results.split())} results for {len(listed)} counters. "
                    "Export the file again."
                )
            texts |= {str(position): text for position, text in enumerate(results.split(), 1)}
        values: dict[str, float | None] = {}
        for position, name in names.items():
            try:
                values |= _numbers(name, texts.get(position, ""))
            except ValueError:
                if wanted is not None:
                    raise InputError(
                        f"{path}: counter {quote(name)} of {quote(local)} is {quote(texts[position])}, which is not a "
                        "number. Correct it, or leave the counter out of the spec."
                    ) from None
        if wanted is not None:
            values = {wanted[fold(name)]: value for name, value in values.items() if fold(name) in wanted}
        suspect = measured.findtext("suspect", "").strip().lower() in ("true", "1")
        yield _Reading(path, _object(prefix, element, local), start, seconds, values, suspect)


def _numbers(name: str, text: str) -> dict[str, float | None]:
    bins = [None if part.strip().lower() in _EMPTY else float(part) for part in text.split(",")]
    total = None if None in bins else sum(filter(None, bins), 0.0)
    return {name: total} | ({f"{name}[{index}]": value for index, value in enumerate(bins)} if len(bins) > 1 else {})


def _period(path: Path, info: Element, zone: ZoneInfo) -> tuple[int, int]:
    node = info.find("granPeriod")
    given = {} if node is None else node.attrib
    try:
        end = datetime.fromisoformat(given["endTime"].strip())
        seconds = round(_DURATION.validate_python(given["duration"].strip()).total_seconds())
        if seconds <= 0:
            raise ValueError
    except KeyError, ValueError:
        raise InputError(
            f"{path}: a <measInfo> has the granPeriod {quote(given)}. It needs an endTime and a duration, such as "
            "2026-03-02T10:15:00+00:00 and PT900S."
        ) from None
    return int(end.replace(tzinfo=end.tzinfo or zone).timestamp()) - seconds, seconds
