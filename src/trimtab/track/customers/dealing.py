"""Dealing a request's shares to the roster, a day at a time, within each customer's own limits."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from trimtab.track.customers import accounts
from trimtab.track.customers.rotation import Rotation, head_counts
from trimtab.track.ledger.roster import BILL, DEAR_TIME, Roster, held_out, uniform
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning import limits
from trimtab.track.planning.deciding import days_of


@dataclass(frozen=True)
class _Stretch:
    """Asked rows in which every customer keeps one tariff."""

    places: Int[np.ndarray, " rows"]  # in the roster
    periods: int  # that a customer must be able to afford: the rest of a block too
    surcharges: Float[np.ndarray, "groups tariffs"]
    continues: UInt[np.ndarray, " customers"] | None  # the tariffs of a part of it that was assigned earlier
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
        stretches = _stretches(timeline, roster, rows[day], willing)
        for group, own in enumerate(members):
            _deal_group(roster, stretches, group, own, Rotation(default, room[:, own], lottery[own]))
        if day.stop < len(rows):
            totals, done = totals + accounts.movements(timeline, roster, done, end), end


def _stretches(timeline: Timeline, roster: Roster, rows: np.ndarray, willing: np.ndarray) -> list[_Stretch]:
    """Blocks or, where events or changes are limited, runs of one allocation."""
    setup, begin, end = timeline.setup, int(rows[0]), int(rows[-1]) + 1
    known, asked = timeline.calendar.limits(begin, end), rows - begin
    records = timeline.ledger.get(begin, end + int(known.length[-1]))
    places, extra, first = (
        np.searchsorted(roster.rows, rows),
        accounts.surcharges(timeline, records),
        known.first[asked],
    )
    apart = np.diff(first) > 0
    if setup.spec.in_windows:
        apart &= (np.diff(rows) > 1) | limits.changes(roster.asked[places])
    stretches = []
    for part in np.split(np.arange(len(rows)), np.flatnonzero(apart) + 1):
        shares, start, last = roster.asked[places[part[0]]], rows[part[0]], asked[part[-1]]
        if (shares[:, setup.spec.default_index] >= 1).all():
            continue
        stop, among = int(known.first[last] + known.length[last]), willing.copy()
        near = (roster.rows >= min(first[part[0]], start - setup.spec.in_windows)) & (roster.rows < stop)
        others = np.flatnonzero(near & ~np.isin(roster.rows, rows)).tolist()
        others = [
            at
            for at in others
            if roster.rows[at] >= first[part[0]] or np.abs(roster.asked[at] - shares).max() < limits.SAME_SHARE
        ]
        for day, share in set(
            zip(known.day[asked[part]], np.nan_to_num(records["held_out"][asked[part]]), strict=True)
        ):
            among &= ~held_out(roster.ids, setup.seed, day, share) if share else True
        periods = len(part) if others else int(stop - start)
        surcharges = extra[asked[part]].sum(axis=0) * periods / len(part)
        stretches.append(
            _Stretch(places[part], periods, surcharges, roster.tariffs[others[0]] if others else None, among)
        )
    return stretches


def _deal_group(roster: Roster, stretches: list[_Stretch], group: int, own: np.ndarray, rotation: Rotation) -> None:
    """Cheap tariffs come first, as their rebates pay for the day's dear ones."""
    default, dealt = rotation.default, np.full((len(stretches), len(own)), rotation.default, np.uint8)
    for cheap in (True, False):
        for stretch, tariffs in zip(stretches, dealt, strict=True):
            shares, surcharges, among = (
                roster.asked[stretch.places[0], group],
                stretch.surcharges[group],
                stretch.among[own],
            )
            counts = head_counts(shares, default, len(own), int(among.sum()))
            side = np.arange(default) if cheap else np.arange(default + 1, len(shares))
            if not counts[side].any():
                continue
            if stretch.continues is None:
                # Those who are first in line get each of several tariffs in turn.
                for tariff in np.roll(side[counts[side] > 0], roster.rows[stretch.places[0]] // stretch.periods):
                    rotation.deal(tariffs, tariff, counts[tariff], among, stretch.periods, surcharges[tariff])
            else:
                before = stretch.continues[own]
                stay = among & np.isin(before, side) & (cheap | rotation.affords(stretch.periods, surcharges[before]))
                tariffs[stay] = before[stay]
            rotation.charge(tariffs, cheap, len(stretch.places), surcharges * len(stretch.places) / stretch.periods)
    for stretch, tariffs in zip(stretches, dealt, strict=True):
        for place in stretch.places:
            roster.tariffs[place, own] = tariffs
