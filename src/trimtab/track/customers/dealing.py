"""Dealing a request's shares to the roster, a day at a time, within each customer's own limits."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from trimtab.track.customers import accounts
from trimtab.track.customers.rotation import Rotation, head_counts
from trimtab.track.ledger.roster import BILL, DEAR_TIME, Roster, held_out, uniform
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning import limits
from trimtab.track.planning.deciding import days_of


@dataclass(frozen=True)
class _Block:
    """Asked rows in which every customer keeps one tariff."""

    places: Int[np.ndarray, " rows"]  # in the roster
    periods: int  # that a customer must be able to afford: the rest of the block too
    surcharges: Float[np.ndarray, "groups tariffs"]
    continues: UInt[np.ndarray, " customers"] | None  # the tariffs of a part of it that was assigned earlier
    follows: bool  # it has the allocation of the block before it, and events or changes are limited
    among: Bool[np.ndarray, " customers"]


def deal(
    timeline: Timeline, roster: Roster, rows: np.ndarray, willing: Bool[np.ndarray, " customers"], seed: int
) -> None:
    """Fill in the tariffs of the listed customers for `rows`, which the roster holds with what is asked of them."""
    default, slots = timeline.structure.default, timeline.calendar.grid.per_day
    places = np.searchsorted(roster.rows, rows)
    for place in places:
        roster.tariffs[place, roster.listed] = default
    members = [np.flatnonzero(roster.listed & (roster.group == group)) for group in range(roster.asked.shape[1])]
    lottery, totals, done = uniform(roster.ids, 1, seed), roster.totals.copy(), int(roster.settled)
    for day in days_of(timeline, rows):
        end = int(rows[day][-1]) + 1
        room = totals + accounts.movements(timeline, roster, done, end)
        # What later days have been assigned stays covered.
        running, least = np.zeros_like(room), 0.0
        for begin in range(end, int(np.setdiff1d(roster.rows, rows).max(initial=0)) + 1, slots):
            running += accounts.movements(timeline, roster, begin, begin + slots)
            least = np.minimum(least, running[: BILL + 1])
        room[: BILL + 1] += least
        room[DEAR_TIME] += np.inf if timeline.setup.spec.max_dear_time == 1 else 0
        room[BILL] += 0 if timeline.structure.billed else np.inf
        blocks = _blocks(timeline, roster, rows[day], willing)
        for group, own in enumerate(members):
            _deal_group(roster, blocks, group, own, Rotation(default, room[:, own], lottery[own]))
        if day.stop < len(rows):
            totals, done = totals + accounts.movements(timeline, roster, done, end), end


def _blocks(timeline: Timeline, roster: Roster, rows: np.ndarray, willing: np.ndarray) -> list[_Block]:
    setup, begin, end = timeline.setup, int(rows[0]), int(rows[-1]) + 1
    known, asked = timeline.calendar.limits(begin, end), rows - begin
    records = timeline.ledger.get(begin, end + int(known.length[-1]))
    places, extra = np.searchsorted(roster.rows, rows), accounts.surcharges(timeline, records)
    earlier, blocks = ~np.isin(roster.rows, rows), list[_Block]()

    @cache
    def among(day: int, share: float) -> np.ndarray:
        return willing & ~held_out(roster.ids, setup.seed, day, share)

    for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(known.first[asked])) + 1):
        place, start, at = places[part[0]], rows[part[0]], asked[part[0]]
        if (roster.asked[place, :, setup.spec.default_index] >= 1).all():
            continue
        stop = int(known.first[at] + known.length[at])
        others = np.flatnonzero(earlier & (roster.rows >= known.first[at]) & (roster.rows < stop)).tolist()
        periods, adjoins = len(part) if others else int(stop - start), place and roster.rows[place - 1] == start - 1
        follows = bool(setup.spec.in_windows and adjoins and not limits.changes(roster.asked[place - 1 : place + 1])[0])
        if follows and not (blocks and blocks[-1].places[-1] == place - 1):
            others.append(place - 1)
        surcharges = extra[asked[part]].sum(axis=0) * periods / len(part)
        free = among(known.day[at], np.nan_to_num(records["held_out"][at]))
        blocks.append(
            _Block(places[part], periods, surcharges, roster.tariffs[others[0]] if others else None, follows, free)
        )
    return blocks


def _deal_group(roster: Roster, blocks: list[_Block], group: int, own: np.ndarray, rotation: Rotation) -> None:
    """Cheap tariffs come first, as their rebates pay for the day's dear ones.

    In a window of several blocks, each customer has one unbroken turn. Others take over where their limits end it.
    """
    default, dealt = rotation.default, np.full((len(blocks), len(own)), rotation.default, np.uint8)
    for cheap in (True, False):
        for number, (block, tariffs) in enumerate(zip(blocks, dealt, strict=True)):
            shares, surcharges, among = roster.asked[block.places[0], group], block.surcharges[group], block.among[own]
            counts = head_counts(shares, default, len(own), int(among.sum()))
            side = np.arange(default) if cheap else np.arange(default + 1, len(shares))
            if not block.follows or block.continues is not None:
                rested = np.full(len(own), block.continues is None)
            if not counts[side].any():
                continue
            if block.follows or block.continues is not None:
                before = dealt[number - 1] if block.continues is None else block.continues[own]
                stay = among & np.isin(before, side) & (cheap | rotation.affords(block.periods, surcharges[before]))
                tariffs[stay], rested = before[stay], rested & (before == default)
                counts = np.maximum(counts - np.bincount(before[stay], minlength=len(shares)), 0)
            # Those who are first in line get each of several tariffs in turn.
            for tariff in np.roll(side[counts[side] > 0], roster.rows[block.places[0]] // block.periods):
                rotation.deal(tariffs, tariff, counts[tariff], among & rested, block.periods, surcharges[tariff])
            rotation.charge(tariffs, cheap, len(block.places), surcharges * len(block.places) / block.periods)
    for block, tariffs in zip(blocks, dealt, strict=True):
        roster.tariffs[block.places[:, None], own] = tariffs
