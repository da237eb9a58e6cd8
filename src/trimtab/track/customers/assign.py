"""From shares to a tariff for each customer."""

import os
from collections import Counter
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_file
from trimtab.io.tables.limits import MAX_COLUMNS
from trimtab.io.tables.read import Column
from trimtab.io.tables.times import looks_like_time
from trimtab.io.tables.write import table_kind, write_csv
from trimtab.io.zones import iso_text
from trimtab.track.customers import accounts
from trimtab.track.customers.dealing import deal
from trimtab.track.customers.people import CustomerList, read_customers
from trimtab.track.data.frames import CUSTOMER, TimedRows, given_shares, place, read_instant, read_rows, stamp_column
from trimtab.track.ledger import budgets
from trimtab.track.ledger.roster import Roster, identify
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning import limits
from trimtab.track.planning.deciding import days_of

MOST_CELLS = 2_000_000_000  # customers times periods
OPEN_DAYS = 2  # before the last reading, in which tariffs can still be assigned again
NOTICEABLE = 0.01  # a share that is further than this from what was asked is worth a note


class Tracked(Protocol):
    """A tracker, as the layers below it see it."""

    timeline: Timeline

    def transaction(self, write: bool = True) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Assignment:
    """`table` has a row per customer and a column per period. `shares` are those that it really gives."""

    table: pl.DataFrame
    shares: pl.DataFrame
    opted_out: int
    dear_hours: Float[np.ndarray, " willing"]  # of each customer who has not opted out
    left_out: dict[str, int]
    notes: list[str]

    def write(self, path: str | os.PathLike[str], sent: str | os.PathLike[str] | None = None) -> None:
        """Write `table`, as Parquet if the name says so and otherwise as CSV, and `shares` to `sent` if given."""
        with ExitStack() as files:
            self.stage(files, path, sent)

    def stage(self, files: ExitStack, path: str | os.PathLike[str], sent: str | os.PathLike[str] | None) -> None:
        """As `write`, but the files appear only once `files` closes without an error."""
        if sent is not None:
            if Path(sent).resolve() == Path(path).resolve():
                raise InputError(f"{sent}: the assignment and its shares need a file each. Name another.")
            same_columns = table_kind("table of sent shares", lambda row: list(row) == self.shares.columns)
            write_csv(self.shares, files.enter_context(new_file(sent, same_columns)))
        temporary = files.enter_context(new_file(path, table_kind("assignment", self._is_alike)))
        if Path(path).suffix.lower() == ".parquet":
            self.table.write_parquet(temporary)
        else:
            write_csv(self.table, temporary)

    def _is_alike(self, row: dict[str, str]) -> bool:
        first, *periods = row
        tariffs = self.table.to_series(1).dtype.categories  # type: ignore[attr-defined]
        return first == CUSTOMER and bool(periods) and all(looks_like_time(at) and row[at] in tariffs for at in periods)


def assign_tariffs(
    shares: Any, customers: Any, tracker: Tracked, seed: int = 0, now: datetime | str | None = None
) -> Assignment:
    """Give each customer a tariff for each period of `shares`, and record it. Both tables are paths or frames.

    `customers` has the column `customer`, the spec's group column if it has one, and optionally `opt_out`.
    `now` is the time from which `min_notice` counts.
    """
    with tracker.transaction():
        timeline = tracker.timeline
        setup, spec = timeline.setup, timeline.setup.spec
        people = read_customers(customers, spec, setup.groups)
        roster = (
            Roster.from_bytes(timeline.roster)
            if timeline.roster
            else Roster.empty(setup.history_rows, len(setup.sizes), len(spec.tariffs))
        )
        source, rows, asked = _read_shares(shares, timeline, roster)
        if len(rows) >= MAX_COLUMNS or len(rows) * len(people.group) > MOST_CELLS:
            raise InputError(
                f"{people.table.name}: {len(people.group):,} customers for {len(rows):,} periods are too many: the "
                f"limits are {MAX_COLUMNS - 1:,} periods and {MOST_CELLS:,} cells. Assign fewer days at once."
            )
        late = rows < limits.first_with_notice(timeline, int(rows[-1]), read_instant(now, spec))
        if (asked[late, :, spec.default_index] < 1).any():
            source.notes.append(
                f"{late.sum():,} periods begin within min_notice, so customers keep the tariffs that they had."
            )
        tariffs = _assign(timeline, roster, people, rows, asked, late, seed)
        given = _record(timeline, roster, people, rows, tariffs)
        if (gap := np.abs(given - asked)[~late].max(initial=0)) > NOTICEABLE:
            source.notes.append(
                f"Opt-outs, whole customers or their own limits leave a share up to {gap:.1%} from what was asked. "
                "The ledger has the shares that were really given."
            )
        return _tables(timeline, people, source, rows, tariffs, given)


def _read_shares(given: Any, timeline: Timeline, roster: Roster) -> tuple[TimedRows, np.ndarray, np.ndarray]:
    """The rows and their shares, which must keep every limit."""
    setup, spec = timeline.setup, timeline.setup.spec
    columns = [Column(spec.time, "time"), *(Column(name, "number") for name in spec.tariffs)]
    columns += [Column(spec.group, "text", True, setup.groups)] if spec.group else []
    source = read_rows(given, columns, spec, [each.name for each in columns if each.kind != "number"])
    named = given_shares(source, spec)
    assert named is not None
    source.refuse(np.isnan(named[:, 0]), "it has no shares. Fill them in.")
    numbers = place(source, spec, setup.calendar.grid, timeline.ledger.length)
    source.refuse(numbers < setup.history_rows, "it lies within the tracker's history. Correct the date.")
    source.refuse(
        numbers < roster.settled, "it is long past, and customers' accounts of it are closed. Remove the row."
    )
    rows, first, period, present = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
    source.refuse(present[period] < len(setup.sizes), "some groups have no row for this time. Add them.")
    asked = np.zeros((len(rows), len(setup.sizes), len(spec.tariffs)))
    asked[period, source.columns[spec.group].astype(int) if spec.group else 0] = named
    source.stamps = source.stamps[first]

    known = setup.calendar.limits(int(rows[0]), int(rows[-1]) + 1)
    begin, end = max(int(known.first[0]), 0), int(known.first[-1] + known.length[-1])
    records = timeline.ledger.get(max(begin - 1, 0), end + 1)[min(begin, 1) : -1]
    meant, open_rows = records["shares"].copy(), (begin <= roster.rows) & (roster.rows < end)
    meant[roster.rows[open_rows] - begin] = roster.asked[open_rows]
    meant[rows - begin], opening = asked, np.maximum(known.first[rows - rows[0]], 0) - begin
    edited = ~(np.abs(records["decided"][rows - begin] - asked).max(axis=(1, 2)) <= limits.ROUNDING)
    source.refuse(
        (np.abs(asked - meant[opening]).max(axis=(1, 2)) > limits.SAME_SHARE) & edited.any(),
        f"its shares are not those with which its block begins, but min_duration = {spec.min_duration!r} holds a "
        "tariff for the whole block. Give a block one set of shares.",
    )
    for wrong, cause in limits.breaches(timeline, begin, meant, rows - begin):
        source.refuse(wrong, f"{cause}. Assign what `decide` gives, or change the limit with `track update`.")
    if differing := np.count_nonzero(edited):
        _refuse_overdraft(timeline, source, rows, asked)
        source.notes.append(f"{differing:,} periods of {source.name} are not what the tracker decided.")
    off = timeline.structure.side != 0
    asked[:, :, off] = np.minimum(asked, known.cap[rows - rows[0], None])[:, :, off]
    return source, rows, asked


def _refuse_overdraft(timeline: Timeline, source: TimedRows, rows: np.ndarray, asked: np.ndarray) -> None:
    setup, scratch = timeline.setup, timeline.scratch()
    for day in days_of(timeline, rows):
        begin, at = int(rows[day][0]), rows[day] - rows[day][0]
        records = scratch.ledger.get(begin, begin + int(at[-1]) + 1)
        bank, own = limits.bank(scratch, begin, records, at)[0], records[at]
        own["shares"] = asked[day]
        budgets.book(setup.spec, own, setup.model.size, setup.willing)
        change = budgets.balance(own["tally"]).sum(axis=0)
        slack = limits.ROUNDING * len(at) * np.array([[1], [np.ptp(setup.model.prices)]])
        over = (np.maximum(bank, 0) + change < -slack) & np.array([[setup.spec.max_dear_time < 1], [True]])
        for groups, key in zip(over, ("max_dear_time", "max_bill_rise"), strict=True):
            dear = np.zeros(len(rows), bool)
            dear[day] = (asked[day][:, groups][:, :, timeline.structure.side < 0] > 0).any(axis=(1, 2))
            source.refuse(
                dear,
                f"its dear tariffs take more than {key} = {getattr(setup.spec, key)} has earned by the end of that "
                "day. Assign what `decide` gives, or change the limit with `track update`.",
            )
        records[at] = own
        scratch.ledger.put(begin, records)


def _assign(
    timeline: Timeline,
    roster: Roster,
    people: CustomerList,
    rows: np.ndarray,
    asked: np.ndarray,
    late: np.ndarray,
    seed: int,
) -> np.ndarray:
    """The tariff of each listed customer in each row. The rows enter the roster and the budget."""
    setup, default, begin = timeline.setup, timeline.structure.default, int(rows[0])
    places = accounts.enrol(roster, identify(people.table.frame[CUSTOMER].to_list()), people.group, begin, default)
    accounts.settle(timeline, roster, min(begin, timeline.ledger.read_until) - OPEN_DAYS * setup.calendar.grid.per_day)
    records = timeline.ledger.get(begin, int(rows[-1]) + 1)
    own = records[rows - begin]
    budgets.book(setup.spec, own, setup.model.size, people.willing_share)
    records[rows - begin] = own
    timeline.ledger.put(begin, records)

    new = np.setdiff1d(rows, roster.rows)
    at = np.searchsorted(roster.rows, new)
    roster.rows, roster.tariffs = np.insert(roster.rows, at, new), np.insert(roster.tariffs, at, default, axis=0)
    roster.asked = np.insert(roster.asked, at, timeline.structure.side == 0, axis=0)
    held = np.searchsorted(roster.rows, rows)
    roster.asked[held[~late]] = asked[~late]
    willing = np.zeros(len(roster.ids), bool)
    willing[places] = people.willing
    if not late.all():
        deal(timeline, roster, rows[~late], willing, seed)
    return np.stack([roster.tariffs[at][places] for at in held])


def _record(
    timeline: Timeline, roster: Roster, people: CustomerList, rows: np.ndarray, tariffs: np.ndarray
) -> np.ndarray:
    """Enter the shares that were really given, and return them."""
    setup, begin, count = timeline.setup, int(rows[0]), len(timeline.setup.spec.tariffs)
    cell = people.group.astype(np.intp) * count
    heads = np.stack([np.bincount(cell + row, minlength=len(people.sizes) * count) for row in tariffs])
    records = timeline.ledger.get(begin, int(rows[-1]) + 1)
    own = records[rows - begin]
    own["shares"] = heads.reshape(len(rows), -1, count) / people.sizes[:, None]
    own["announced"] = np.where(np.isnan(own["announced"]), timeline.ledger.read_until, own["announced"])
    budgets.spend(setup.spec, own, setup.model.size)
    records[rows - begin] = own
    timeline.put(begin, records)
    timeline.roster = roster.to_bytes()
    timeline.rewritten.add("roster")
    if setup.listed != len(people.group) or not np.array_equal(setup.willing, people.willing_share):
        timeline.replace_setup(replace(setup, willing=people.willing_share, listed=len(people.group)), relearn=False)
    return own["shares"]


def _tables(
    timeline: Timeline,
    people: CustomerList,
    source: TimedRows,
    rows: np.ndarray,
    tariffs: np.ndarray,
    given: np.ndarray,
) -> Assignment:
    spec, grid, groups = timeline.setup.spec, timeline.calendar.grid, timeline.setup.groups
    titles = pl.select(iso_text(pl.lit(stamp_column(spec, grid, rows, None)), spec.local_zone)).to_series()
    names = pl.Series(spec.tariffs, dtype=pl.Enum(spec.tariffs))
    columns = (names.gather(row).alias(title) for title, row in zip(titles, tariffs, strict=True))
    real = {spec.time: stamp_column(spec, grid, rows.repeat(given.shape[1]), source.time_type)}
    real |= {spec.group: pl.Series(groups * len(rows))} if spec.group else {}
    real |= {name: pl.Series(given[..., at].ravel()) for at, name in enumerate(spec.tariffs)}
    return Assignment(
        pl.DataFrame([people.table.frame[CUSTOMER], *columns]),
        pl.DataFrame(real),
        int(np.count_nonzero(~people.willing)),
        (tariffs > spec.default_index).sum(axis=0, dtype=np.int32)[people.willing] * grid.period / 3600,
        dict(Counter(people.table.left_out) + Counter(source.left_out)),
        [*people.table.notes, *source.notes],
    )
