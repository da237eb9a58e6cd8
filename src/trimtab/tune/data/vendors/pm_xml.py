"""Counter files after 3GPP TS 32.435, in both layouts: `measType` with `r`, and `measTypes` with `measResults`."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from xml.etree.ElementTree import Element
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import TypeAdapter

from trimtab.errors import InputError
from trimtab.io.tables.names import fold, quote
from trimtab.io.tables.xml import iter_events
from trimtab.tune.spec.objects import PLACEHOLDER, split_name

_DURATION = TypeAdapter(timedelta)  # ISO 8601
_CELL = re.compile("cell(?!.*relation)", re.IGNORECASE)
_EMPTY = {"", "nil", "null"}


@dataclass(frozen=True)
class Counters:
    frame: pl.DataFrame  # a row per unit and period, stamped at its start
    period: int
    suspect: int  # values that the equipment flagged, which are left out


@dataclass(frozen=True)
class _Reading:
    """One object's counters in one period."""

    element: str
    name: str
    start: int
    seconds: int
    values: dict[str, float | None]
    suspect: bool


def read_counters(
    paths: Sequence[Path], unit: str, time: str, wanted: Collection[str] | None, timezone: str, template: str | None
) -> Counters:
    """The counters in `wanted` (None for all), and as text each class in an object's name, and the whole name, `dn`.

    A unit is named by `template`, such as `{ManagedElement}-{NRCellCU}`; by default it is the id of the class that
    `unit` names, or else the object's own id. A histogram gives its bins as `name[0]`, ..., and their sum as `name`.
    """
    spellings = None if wanted is None else {fold(name): name for name in wanted}
    readings = [(path, reading) for path in paths for reading in _readings(path, spellings, ZoneInfo(timezone))]
    parts = {name: split_name(name) for name in {reading.name for _, reading in readings}}
    if template is None and any(name[-1][0] == unit for name in parts.values()):
        template = f"{{{unit}}}"
    pieces = PLACEHOLDER.split(template or "")
    used = set(pieces[1::2])
    rows: dict[tuple[str, int], dict[str, object]] = {}
    homes: dict[str, str] = {}
    periods: dict[int, Path] = {}
    suspect = 0
    for path, reading in readings:
        ids = {"ManagedElement": reading.element, **dict(parts[reading.name]), "dn": reading.name}
        kind, own = parts[reading.name][-1]
        if template and not (used <= ids.keys() and used & {kind, "dn"}):
            continue
        name = "".join(ids[piece] if at % 2 else piece for at, piece in enumerate(pieces)) or own
        if homes.setdefault(name, reading.element) != reading.element:
            raise InputError(
                f"{path}: both {quote(homes[name])} and {quote(reading.element)} have an object {quote(name)}. Tell "
                f'them apart in the spec, as in xml_unit = "{{ManagedElement}}-{{{kind}}}".'
            )
        periods.setdefault(reading.seconds, path)
        row = rows.setdefault((name, reading.start), {})
        # Where several objects make one unit, the least name stands for it whatever the order of the files.
        if "dn" not in row or reading.name < str(row["dn"]):
            row.update(ids)
        suspect += reading.suspect * sum(value is not None for value in reading.values.values())
        for counter, value in reading.values.items():
            if reading.suspect or value is None:
                row.setdefault(counter, None)
            elif row.get(counter) in (None, value):
                row[counter] = value
            else:
                raise InputError(
                    f"{path}: unit {quote(name)} has two values of {quote(counter)} for one period, {row[counter]} and "
                    f"{value} (in {quote(reading.name)}). Leave out one file, or name units with xml_unit in the spec."
                )
    if not rows:
        raise InputError(
            f"{paths[0]}: no object has a counter that the spec names. `trimtab tune init` lists the counters; "
            "check xml_unit too."
        )
    if len(periods) > 1:
        (first, here), (second, there) = sorted(periods.items())[:2]
        raise InputError(
            f"{here} counts over {first} s and {there} over {second} s. Keep one rate in the log, and name the other "
            "counters in [[counter_tables]]."
        )
    frame = pl.DataFrame(list(rows.values()), infer_schema_length=None).with_columns(
        pl.Series(unit, [name for name, _ in rows]),
        pl.Series(time, [start * 1_000_000 for _, start in rows]).cast(pl.Datetime("us", "UTC")),
    )
    return Counters(frame.cast({pl.Null: pl.Float64}), next(iter(periods)), suspect)


def likely_class(path: Path) -> str:
    """The class of object that a file is most about: a cell if there is one, and then the one with most counters."""
    counts: Counter[str] = Counter()
    for reading in _readings(path, None, ZoneInfo("UTC")):
        counts[split_name(reading.name)[-1][0]] += sum("[" not in name for name in reading.values)
    return max(counts, key=lambda kind: (bool(_CELL.search(kind)), counts[kind]), default="unit")


def _readings(path: Path, wanted: dict[str, str] | None, zone: ZoneInfo) -> Iterator[_Reading]:
    element, prefix, is_counters = "", "", False
    for event, node in iter_events(path):
        if event == "start":
            is_counters |= node.tag == "measCollecFile"
            if not is_counters:
                raise InputError(f"{path}: this XML starts with <{node.tag}>, so it is not a TS 32.435 counter file.")
            if node.tag == "managedElement":
                prefix = node.get("localDn", "").strip()
                element = split_name(prefix)[-1][1]
        elif node.tag == "measInfo":
            yield from _measurements(path, node, element, prefix, wanted, zone)
            node.clear()


def _measurements(
    path: Path, info: Element, element: str, prefix: str, wanted: dict[str, str] | None, zone: ZoneInfo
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
        whole = local if not local or not prefix or element in dict(split_name(local)).values() else f"{prefix},{local}"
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
        yield _Reading(element, whole or prefix, start, seconds, values, suspect)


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
    except (KeyError, ValueError):
        raise InputError(
            f"{path}: a <measInfo> has the granPeriod {quote(given)}. It needs an endTime and a duration, such as "
            "2026-03-02T10:15:00+00:00 and PT900S."
        ) from None
    return int(end.replace(tzinfo=end.tzinfo or zone).timestamp()) - seconds, seconds
