"""From a tariff for each customer to OpenADR price events."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from trimtab.errors import InputError
from trimtab.io.store.atomic import FileKind, write_json
from trimtab.io.tables.names import fold, quote
from trimtab.io.tables.read import Column, read_header, read_table
from trimtab.track.customers import openadr
from trimtab.track.customers.assign import Assignment, Tracked
from trimtab.track.data.frames import CUSTOMER, place, read_rows

TARGETS_PER_EVENT = 1000  # keeps a request small enough for a server to take
DEAREST = 2.5  # per kWh: no usual tariff in pounds, euros or dollars is above it


@dataclass(frozen=True)
class Events:
    """Each customer is a target of exactly one event, which prices every period."""

    events: list[dict[str, Any]]
    prices: dict[str, float]  # per kWh, as the events have them
    left_out: dict[str, int]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the events as one JSON list."""
        write_json(self.events, path, FileKind("list of events", _holds_events))


def _holds_events(path: Path) -> bool:
    events = json.loads(path.read_bytes())
    return bool(events) and all(event["eventName"].startswith("prices from ") for event in events)


def export_events(
    assignment: Any, tracker: Tracked, program: str, currency: str | None = None, scale: float | None = None
) -> Events:
    """OpenADR 3.1 events for an `Assignment`, or its table or file, with the spec's prices times `scale`.

    The tracker counts its exports, so that the events of each outrank all earlier ones.
    """
    spec, grid = tracker.timeline.setup.spec, tracker.timeline.setup.calendar.grid
    if spec.prices is None:
        raise InputError("The tracker's spec has no `prices`, which events need. Add them with `trimtab track update`.")
    if scale is None and (usual := spec.prices[spec.default_index]) > DEAREST:
        raise InputError(
            f"{spec.default} costs {usual:g}, which looks like pence or cents, and events are in whole units of the "
            "currency per kWh. Give a scale: 0.01 for pence to pounds, or 1 if the prices are right as they are."
        )
    scale = 1.0 if scale is None else scale
    if not (math.isfinite(scale) and scale > 0):
        raise InputError(f"The scale of prices is {scale}. Give one above zero, such as 0.01 for pence to pounds.")
    openadr.check_names(program, currency)
    prices = {name: float(f"{price * scale:.12g}") for name, price in zip(spec.tariffs, spec.prices, strict=True)}

    source = assignment.table if isinstance(assignment, Assignment) else assignment
    customer = Column(CUSTOMER, "text")
    titles = [title for title in read_header(source, spec, [customer]) if fold(title)[:1].isdigit()]
    if not titles:
        name = "the assignment" if isinstance(source, pl.DataFrame) else source
        raise InputError(f"{name}: no column is headed by a time. Give the file that `trimtab track assign` wrote.")
    columns = [customer, *(Column(title, "text", True, spec.tariffs) for title in titles)]
    table = read_table(source, columns, spec, key=[CUSTOMER], name="the assignment")
    for cells in table.frame:
        if cells.has_nulls():
            lacking = table.frame[CUSTOMER].filter(cells.is_null())[0]
            raise InputError(f"{table.name}: customer {quote(lacking)} has no tariff at {cells.name}. Fill it in.")
    if len(long := table.frame.filter(pl.col(CUSTOMER).str.len_chars() > openadr.LONGEST_TARGET)):
        raise InputError(
            f"{table.name}: customer {quote(long[CUSTOMER][0])} has more than {openadr.LONGEST_TARGET} characters, "
            "the most for a target of OpenADR. Shorten it."
        )

    if len(odd := table.frame.filter(~pl.col(CUSTOMER).str.contains(f"^{openadr.NAME}+$"))):
        raise InputError(
            f"{table.name}: customer {quote(odd[CUSTOMER][0])} has other characters than letters, digits, _ and -, "
            "which common OpenADR servers reject in a target. Use the ids that the server knows."
        )

    header = pl.DataFrame({"time": titles, "title": titles})
    times = read_rows(header, [Column("time", "time"), Column("title", "text")], spec, ["time"])
    times.name = table.name
    starts = grid.times(place(times, spec, grid, tracker.timeline.ledger.length)).tolist()
    coded = table.frame.cast(dict.fromkeys(titles, pl.Enum(spec.tariffs)))  # a byte a cell to group by
    alike = coded.group_by(*times.columns["title"], maintain_order=True).agg(CUSTOMER)
    events: list[dict[str, Any]] = []
    for *schedule, customers in alike.iter_rows():
        intervals = openadr.price_intervals(starts, grid.period, [prices[tariff] for tariff in schedule])
        for first in range(0, len(customers), TARGETS_PER_EVENT):
            targets = customers[first : first + TARGETS_PER_EVENT]
            events.append(openadr.price_event(program, len(events) + 1, targets, intervals, currency))
    revision = _revision(tracker, hashlib.sha256(json.dumps(events).encode()).hexdigest())
    events = [openadr.ranked(event, revision) for event in events]
    return Events(events, prices, table.left_out | dict(times.left_out))


def _revision(tracker: Tracked, digest: str) -> int:
    """The same events again keep their number."""
    with tracker.transaction():
        timeline, setup = tracker.timeline, tracker.timeline.setup
        if digest != setup.last_export:
            timeline.replace_setup(replace(setup, exports=setup.exports + 1, last_export=digest), relearn=False)
        return timeline.setup.exports
