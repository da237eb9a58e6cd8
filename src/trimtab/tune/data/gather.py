"""A log and its side files, joined into arrays."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote
from trimtab.io.tables.sources import reading
from trimtab.tune.data.current import read_current
from trimtab.tune.data.history import History, positions, read_settings, replay_schedule
from trimtab.tune.data.log import Log, Neighbours, Rows
from trimtab.tune.data.moments import shown
from trimtab.tune.data.parts import TIME, UNIT, HeldPart, RewardedPart, Scratch, StoredPart, assign_parts, split
from trimtab.tune.data.rates import OtherCounters, usual_period
from trimtab.tune.data.rules import check_rules, note_breaches
from trimtab.tune.data.screen import LONGEST_PAUSE, stray_dates, without_knob_codes, without_totals
from trimtab.tune.data.selection import RowSelector, wall_clock
from trimtab.tune.data.sources import log_columns, named_files, open_rows
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.schema import Spec

PART_ROWS = 1_000_000  # about 350 MB for 14 knobs and 40 counters
_PARTS_IN_MEMORY = 3  # about a gigabyte; more go to disk


def gather(
    source: Any,
    spec: Spec,
    current: Any = None,
    part_rows: int = PART_ROWS,
    *,
    expected: Sequence[str] = (),
    span: int | None = None,
    until: int | None = None,
) -> Log:
    """Read `source` (paths, a glob, or a Polars or pandas frame). The order of its rows and files does not matter.

    `current` holds the live settings, as a table or a bulk CM dump, where they are not those of the log's last rows.
    The `expected` units are in the result even if the log has no row for them. Only the last `span` seconds are
    read, and only rows that began before `until`. A `Log` is returned as it is.
    """
    if isinstance(source, Log):
        return source
    tabled = [] if spec.fact_table is None else spec.fact_table.columns
    elsewhere = [*tabled, *(name for table in spec.counter_tables for name in table.columns)]
    opened = open_rows(source, log_columns(spec, elsewhere), spec, spec.unit, spec.time)
    table, notes = opened.table, list(opened.table.notes)
    with reading(table.name):
        if until is not None:
            stamp, at_end = pl.col(spec.time).dt.epoch("s"), spec.stamp == "end" and opened.period is None
            table = replace(table, frame=table.frame.filter(stamp < until + at_end))
            if not table.frame.select(pl.len()).collect().item():
                raise InputError(f"{table.name}: it has no row from before {shown(until, spec)}.")
        table = without_totals(table, spec)
        times = table.frame.group_by(spec.time).len().collect(engine="streaming")
        counts = _count_rows(table.frame, spec)
        stray, said = stray_dates(times, len(counts), spec, table.name)
        if len(stray):
            left_out = {**table.left_out, "a stray date": int(times.join(stray.to_frame(), spec.time)["len"].sum())}
            table = replace(
                table, frame=table.frame.filter(~pl.col(spec.time).is_in(stray.implode())), left_out=left_out
            )
            counts, notes = _count_rows(table.frame, spec), notes + said
        if span is not None:
            first = times[spec.time].filter(~times[spec.time].is_in(stray.implode())).sort()[-1] - timedelta(0, span)
            table = replace(table, frame=table.frame.filter(pl.col(spec.time) > first))
            counts = _count_rows(table.frame, spec)
    if absent := set(expected) - set(counts[UNIT]):
        counts = pl.concat([counts, pl.DataFrame({UNIT: list(absent), "len": 0}, counts.schema)]).sort(UNIT)
    units = counts[UNIT].to_list()
    part_of_unit = assign_parts(counts["len"].cast(pl.Int64).to_numpy(), part_rows)
    scratch = Scratch() if part_of_unit[-1] >= _PARTS_IN_MEMORY else None
    history = read_settings(spec.settings, spec, units, notes) if spec.settings else None
    schedule = replay_schedule(spec, units)
    others = [OtherCounters.read(each, spec, units, notes) for each in spec.counter_tables]
    described = [name for name in spec.fact_kinds() if name not in tabled]

    selector = None
    parts: list[Callable[[], Rows]] = []
    guard_parts: list[Callable[[], Rows]] = []
    lasts, ends = [], []
    with reading(table.name):
        for frame in split(_compact(table.frame, spec, units, history, table.name), part_of_unit, scratch, part_rows):
            unit, time = frame[UNIT].to_numpy(), frame[TIME].to_numpy() // 1_000_000
            if selector is None:
                period = opened.period or usual_period(unit, time)
                selector = RowSelector(spec, table.name, units, period, history, schedule, Counter(table.left_out))
            if spec.stamp == "end" and opened.period is None:
                time = time - selector.period
            frame = frame.with_columns(cells for other in others for cells in other.at(unit, time, selector.period))
            frame = without_knob_codes(_with_tabled(frame, spec, units), spec)
            lasts.append(_last_known(frame, [*spec.knobs, *described]))
            notes += [note for note in spec.space.note_unlisted(frame, table.name) if note not in notes]
            ends += [int(time.min()), int(time.max()) + selector.period]
            if len(rows := selector(frame, time)):
                whole = HeldPart(rows) if scratch is None else StoredPart.write(rows, scratch, len(guard_parts))
                guard_parts.append(whole)
                if not (unrewarded := np.isnan(rows.reward)).all():
                    parts.append(RewardedPart(whole) if unrewarded.any() else whole)
    assert selector is not None
    if not parts:
        why = "; ".join(f"{count:,}: {reason}" for reason, count in selector.left_out.most_common())
        raise InputError(f"{table.name}: no row is usable ({why}). Correct the log or the spec.")
    notes += selector.screen.notes()
    if spec.schedule and not selector.scheduled:
        notes.append("No row of the log ran a setting of the schedule, so the schedule's propensities are not used.")

    last = pl.select(pl.int_range(len(units), dtype=pl.Int32).alias(UNIT)).join(
        pl.concat(lasts), UNIT, "left", maintain_order="left"
    )
    settings = spec.space.from_frame(last)
    end = max(ends)
    if history is not None:
        _refuse_stray_change(history, end, spec, units)
        latest = history.latest(len(units))
        settings = np.where(np.isnan(latest), settings, latest)
    log = Log(
        units=units,
        facts=_facts(last.select(UNIT, *described), spec, units, notes),
        current=settings,
        neighbours=_neighbours(spec, units, notes),
        start=min(ends),
        end=end,
        utc_offset=int(wall_clock(np.array([end]), spec.timezone)[0]) - end,
        period=selector.period,
        parts=parts,
        left_out=dict(selector.left_out),
        notes=notes,
        guard_parts=None if guard_parts == parts else guard_parts,
        unobserved=selector.unobserved(),
        files=[file.resolve() for file in named_files(source)],
    )
    log = log.held_for(None)
    check_rules(spec, log)
    if current is not None:
        live, given = read_current(current, spec, log, notes=notes)
        log = replace(log, current=np.where(given, live, log.current))
        if missing := [units[unit] for unit in np.flatnonzero(~given.all(axis=1))]:
            notes.append(f"The current settings lack values for {listing(missing, 3)}; the log's last ones stand in.")
    notes += _note_oddities(log, spec) + note_breaches(spec, log)
    return log


def _count_rows(rows: pl.LazyFrame, spec: Spec) -> pl.DataFrame:
    return rows.group_by(pl.col(spec.unit_name).alias(UNIT)).len().collect(engine="streaming").sort(UNIT)


def _refuse_stray_change(history: History, end: int, spec: Spec, units: list[str]) -> None:
    """The latest setting is what a rollback returns to. A whole dump may be much later than the log; one row not."""
    late = history.time > end + LONGEST_PAUSE
    if late.any() and 2 * len(np.unique(history.unit[late])) < len(units) and spec.time not in spec.trusted:
        raise InputError(
            f"The files of [settings] change {quote(units[history.unit[late][0]])} at "
            f"{shown(history.time[late][0], spec)}, long after the log's end, {shown(end, spec)}. "
            f"Correct that date or, if it is right, list {quote(spec.time)} in `trusted`."
        )


def _compact(rows: pl.LazyFrame, spec: Spec, units: list[str], history: History | None, name: str) -> pl.LazyFrame:
    """Numbers for the unit and time, a column for every knob, and float32 for what is only a counter."""
    held = rows.collect_schema()
    absent = [column for column in spec.space.columns() if column.name not in held]
    for column in absent:
        if history is None or np.isnan(history.values[:, spec.space.names.index(column.name)]).all():
            raise InputError(
                f"Knob {quote(column.name)} is neither in {name} nor in the files of [settings]. "
                "Check its name; a knob that the change log never names needs a snapshot."
            )
    exact = {*spec.measured_columns(), *spec.fact_kinds()}
    exact |= {name for text in spec.rows.keep for name in Expression(text, condition=True).numbers}
    return rows.with_columns(
        pl.col(spec.unit_name).cast(pl.Enum(units)).to_physical().cast(pl.Int32).alias(UNIT),
        pl.col(spec.time).dt.epoch("us").alias(TIME),
        *(pl.col(name).cast(pl.Float32) for name in spec.counters if name in held and name not in exact),
        *(pl.lit(None, pl.String if each.kind == "text" else pl.Float64).alias(each.name) for each in absent),
    ).drop(spec.unit_name, spec.time)


def _with_tabled(frame: pl.DataFrame, spec: Spec, units: list[str]) -> pl.DataFrame:
    """Filters and weights may use the static table's columns."""
    if spec.fact_table is None:
        return frame
    used = [name for name in spec.row_kinds() if name in spec.fact_table.columns and name != spec.unit_name]
    return frame.with_columns(spec.tabled_facts(units).select(used)[frame[UNIT]]) if used else frame


def _last_known(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    last = frame.select(UNIT, *names).filter(pl.col(UNIT).ne_missing(pl.col(UNIT).shift(-1)))
    if gappy := [name for name in names if last[name].has_nulls()]:
        known = frame.group_by(UNIT, maintain_order=True).agg(pl.col(name).drop_nulls().last() for name in gappy)
        return last.with_columns(known)
    return last


def _facts(logged: pl.DataFrame, spec: Spec, units: list[str], notes: list[str]) -> pl.DataFrame:
    facts = logged.with_columns(pl.Series(spec.unit_name, units))
    if spec.static_table and spec.fact_table is not None:
        known, name = spec.fact_table[spec.unit_name], spec.static_table.files[0]
        missing = sorted(set(units) - set(known))
        if len(missing) == len(units):
            raise InputError(
                f"{name}: none of its units ({listing(known, 3)}) is in the log ({listing(units, 3)}). "
                "Name them alike in both."
            )
        if missing:
            notes.append(f"{name} has no row for {listing(missing, 3)}.")
        facts = facts.with_columns(spec.tabled_facts(units))
    return facts.select(spec.unit_name, *spec.fact_kinds())


def _neighbours(spec: Spec, units: list[str], notes: list[str]) -> Neighbours | None:
    pairs = spec.neighbour_table
    if pairs is None or spec.neighbours is None:
        return None
    name = spec.neighbours.files[0]
    unit, neighbour = positions(pairs["unit"], units), positions(pairs["neighbour"], units)
    known = (unit >= 0) & (neighbour >= 0)
    if len(pairs) and (unit < 0).all():
        raise InputError(
            f"{name}: none of its units ({listing(pairs['unit'].unique().sort(), 3)}) is in the log "
            f"({listing(units, 3)}). Name them alike in both."
        )
    if not known.all():
        notes.append(f"{name}: {(~known).sum():,} pairs name a unit that is not in the log, and are ignored.")
    return Neighbours(unit[known], neighbour[known], pairs["weight"].to_numpy()[known]) if known.any() else None


def _note_oddities(log: Log, spec: Spec) -> list[str]:
    notes = []
    odd = ~spec.space.is_listed(log.current) & ~np.isnan(log.current)
    for knob in np.flatnonzero(odd.any(axis=0)):
        units = [log.units[unit] for unit in np.flatnonzero(odd[:, knob])]
        notes.append(
            f"The current {spec.space.names[knob]} of {listing(units, 3)} is not a legal value. "
            "A unit that is changed gets a legal one."
        )
    return notes
