"""From shares to a tariff for each customer."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_file
from trimtab.io.tables.limits import MAX_COLUMNS
from trimtab.io.tables.names import quote
from trimtab.io.tables.read import Column, Table, read_header, read_table
from trimtab.io.tables.times import looks_like_time
from trimtab.io.tables.write import table_kind, write_csv
from trimtab.track.customers import rotation
from trimtab.track.data.frames import given_shares, place, read_rows
from trimtab.track.models.timeline import Tracked
from trimtab.track.spec.clock import block_starts, label
from trimtab.track.spec.schema import DAY, TrackSpec

CUSTOMER, OPT_OUT = "customer", "opt_out"
MOST_CELLS = 2_000_000_000  # customers times periods
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")
_SAME_SHARE = 1e-6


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
        earlier = table_kind("assignment", self._is_alike)
        with new_file(path, earlier) as temporary:
            if Path(path).suffix.lower() == ".parquet":
                self.table.write_parquet(temporary)
            else:
                write_csv(self.table, temporary)
            if sent is not None:
                if Path(sent).resolve() == Path(path).resolve():
                    raise InputError(f"{sent}: the assignment and its shares need a file each. Name another.")
                same_columns = table_kind("table of sent shares", lambda row: list(row) == self.shares.columns)
                write_csv(self.shares, sent, same_columns)

    def _is_alike(self, row: dict[str, str]) -> bool:
        first, *periods = row
        tariffs = self.table.to_series(1).dtype.categories  # type: ignore[attr-defined]
        return first == CUSTOMER and bool(periods) and all(looks_like_time(at) and row[at] in tariffs for at in periods)


@dataclass(frozen=True)
class _Blocks:
    """Every block since the history ended, up to the last that is asked for."""

    shares: Float[np.ndarray, "blocks groups tariffs"]
    lengths: Int[np.ndarray, " blocks"]
    stamps: Int[np.ndarray, " periods"]  # of the asked periods, in seconds, stamped as the spec says
    of_period: Int[np.ndarray, " periods"]


def assign_tariffs(shares: Any, customers: Any, tracker: Tracked, seed: int = 0) -> Assignment:
    """Give each customer a tariff for each period of `shares`. Both tables are paths or frames.

    `customers` has the column `customer`, the spec's group column if it has one, and optionally `opt_out`.
    Turns carry on from the tracker's earlier decisions, so keep the same seed from day to day.
    """
    spec, groups = tracker.timeline.setup.spec, tracker.timeline.setup.groups
    people = _read_customers(customers, spec, groups)
    left_out, notes = Counter(people.left_out), list(people.notes)
    blocks = _read_blocks(shares, tracker, left_out, notes)
    frame, periods = people.frame, len(blocks.stamps)
    if periods >= MAX_COLUMNS or periods * len(frame) > MOST_CELLS:
        raise InputError(
            f"{people.name}: {len(frame):,} customers for {periods:,} periods are too many: the limits are "
            f"{MAX_COLUMNS - 1:,} periods and {MOST_CELLS:,} cells. Assign fewer days at once."
        )
    willing = ~frame[OPT_OUT].is_in(_YES).fill_null(False).to_numpy() if OPT_OUT in frame else np.ones(len(frame), bool)
    group = frame[spec.group].cast(pl.Enum(groups)).to_physical().to_numpy() if spec.group else np.zeros(len(frame))
    order = rotation.ring_order(frame[CUSTOMER].to_list(), seed)
    tariffs = np.full((periods, len(frame)), spec.default_index, np.uint8)
    given = np.zeros((periods, max(len(groups), 1), len(spec.tariffs)))
    for number in range(given.shape[1]):
        everyone = int(np.count_nonzero(group == number))
        if not everyone:
            raise InputError(f"{people.name}: no customer is in group {quote(groups[number])}. List every customer.")
        ring = order[((group == number) & willing)[order]]
        counts = _deal_group(tariffs, ring, everyone, blocks, number, spec.default_index, seed)
        given[:, number] = counts / everyone
        given[:, number, spec.default_index] = 1 - counts.sum(axis=1) / everyone
    if (gap := np.abs(given - blocks.shares[blocks.of_period]).max()) > 0.01:
        notes.append(
            f"Opt-outs, or whole customers, leave a share up to {gap:.1%} from what was asked. "
            "Send the shares that were really given with the readings."
        )
    times = pl.Series(spec.time, blocks.stamps * 10**6).cast(pl.Datetime("us", "UTC"))
    names = pl.Series(spec.tariffs, dtype=pl.Enum(spec.tariffs))
    titles = times.dt.convert_time_zone(spec.local_zone).dt.to_string("%Y-%m-%dT%H:%M:%S%:z")
    table = pl.DataFrame(
        [frame[CUSTOMER], *(names.gather(row).alias(title) for title, row in zip(titles, tariffs, strict=True))]
    )
    real = {spec.time: times.gather(np.arange(periods).repeat(given.shape[1]))}
    real |= {spec.group: pl.Series(groups * periods)} if spec.group else {}
    real |= {name: pl.Series(given[..., at].ravel()) for at, name in enumerate(spec.tariffs)}
    dear_hours = sum((row > spec.default_index for row in tariffs), np.zeros(len(frame)))[willing]
    dear_hours *= tracker.timeline.calendar.grid.period / 3600
    return Assignment(table, pl.DataFrame(real), int((~willing).sum()), dear_hours, dict(left_out), notes)


def _read_customers(source: Any, spec: TrackSpec, groups: list[str]) -> Table[pl.DataFrame]:
    columns = [Column(CUSTOMER, "text"), Column(OPT_OUT, "text", False, _YES + _NO)]
    columns += [Column(spec.group, "text", True, groups)] if spec.group else []
    table = read_table(source, columns, spec, key=[CUSTOMER], name="the customers")
    if OPT_OUT not in table.frame:
        for title in read_header(source, spec, columns):
            if re.search(r"opt(ed|s)?[ _-]?(out|in)|consent", title, re.IGNORECASE):
                raise InputError(
                    f"{table.name}: column {quote(title)} looks like opt-outs, which would be ignored. "
                    f"Call it {OPT_OUT!r}, with 'yes' for those who stay on the default tariff."
                )
    if spec.group and len(lost := table.frame.filter(pl.col(spec.group).is_null())):
        raise InputError(f"{table.name}: customer {quote(lost[CUSTOMER][0])} has no {spec.group!r}. Fill it in.")
    return table


def _read_blocks(source: Any, tracker: Tracked, left_out: Counter[str], notes: list[str]) -> _Blocks:
    """The tracker's own decisions, overlaid with the shares that are asked for."""
    spec, setup = tracker.timeline.setup.spec, tracker.timeline.setup
    grid, first = setup.calendar.grid, setup.history_rows
    columns = [Column(spec.time, "time"), *(Column(name, "number") for name in spec.tariffs)]
    columns += [Column(spec.group, "text", True, setup.groups)] if spec.group else []
    rows = read_rows(source, columns, spec, [each.name for each in columns if each.kind != "number"])
    left_out.update(rows.left_out)
    notes += rows.notes
    asked = given_shares(rows, spec)
    assert asked is not None
    rows.refuse(np.isnan(asked[:, 0]), "it has no shares. Fill them in.")
    numbers = place(rows, spec, grid, tracker.timeline.ledger.length) - first
    rows.refuse(numbers < 0, "it lies within the tracker's history. Correct the date.")
    periods, period, present = np.unique(numbers, return_inverse=True, return_counts=True)
    rows.refuse(present[period] < len(setup.sizes), "some groups have no row for this time. Add them.")
    group = rows.columns[spec.group].astype(int) if spec.group else 0

    ahead = 2 * DAY // grid.period  # to see the whole length of the last block
    times = grid.times(first + np.arange(periods[-1] + 1 + ahead))
    least = int(spec.least_duration.total_seconds()) if spec.least_duration else 0
    starts = block_starts(times, spec.local_zone, grid.period, least)
    _, opening, block, lengths = np.unique(starts, return_index=True, return_inverse=True, return_counts=True)
    shares = tracker.timeline.ledger.get(first, first + len(times))["shares"].astype(float)
    if differing := np.count_nonzero(np.abs(shares[numbers, group] - asked).max(axis=1) > _SAME_SHARE):
        notes.append(
            f"{differing:,} rows of {rows.name} are not what the tracker decided. Send them with the readings."
        )
    shares[numbers, group] = asked
    # A block that is entered midway is held to its opening as the ledger has it.
    moved = np.abs(asked - shares[opening[block[numbers]], group]).max(axis=1) > _SAME_SHARE
    if moved.any():
        rows.refuse(
            moved,
            f"its shares differ from those at {label(starts[numbers[moved.argmax()]])}, but min_duration = "
            f"{spec.min_duration!r} holds a tariff from then on. Give a block one set of shares.",
        )
    stamps = times[periods] + grid.period * (spec.stamp == "end")
    return _Blocks(shares[opening], lengths, stamps, block[periods])


def _deal_group(
    tariffs: Int[np.ndarray, "periods customers"],
    ring: Int[np.ndarray, " willing"],
    everyone: int,
    blocks: _Blocks,
    group: int,
    default: int,
    seed: int,
) -> Int[np.ndarray, "periods tariffs"]:
    """Fill in one group's tariffs, and return how many of it are moved to each."""
    counts = rotation.head_counts(blocks.shares[:, group], default, everyone, len(ring))
    dear = rotation.turns_before(counts[:, default + 1 :].sum(axis=1), blocks.lengths)
    cheap = rotation.turns_before(counts[:, :default].sum(axis=1), blocks.lengths)
    for block in np.unique(blocks.of_period):
        draw = int(np.random.default_rng([seed, block]).integers(1 << 62))
        dealt = rotation.deal(counts[block], default, len(ring), dear[block], cheap[block], draw)
        for period in np.flatnonzero(blocks.of_period == block):
            tariffs[period, ring] = dealt
    return counts[blocks.of_period]
