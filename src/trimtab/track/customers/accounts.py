"""Each customer's balances and turns, from the roster and the ledger."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import accounts
from trimtab.track.ledger.roster import BILL, CHEAP_TURNS, DEAR_TIME, DEAR_TURNS, Roster
from trimtab.track.models.timeline import Timeline


def surcharges(timeline: Timeline, records: np.ndarray) -> Float[np.ndarray, "rows groups tariffs"]:
    """What a period on each tariff adds to a bill that has a cap."""
    prices, setup = records["prices"], timeline.setup
    extra = np.nan_to_num(prices - prices[:, setup.spec.default_index, None]) * setup.structure.billed
    return budgets.billed_load(records, setup.model.size)[:, :, None] * extra[:, None]


def movements(timeline: Timeline, roster: Roster, begin: int, end: int) -> Float[np.ndarray, "4 customers"]:
    """What these rows add to each customer's totals. In one that was never assigned, each bears the group's mean."""
    records, default, group = timeline.ledger.get(begin, max(end, begin)), timeline.structure.default, roster.group
    willing = np.nan_to_num(records["willing"])[:, None, None]
    each = np.divide(
        accounts(records["tally"]), willing, out=np.zeros(accounts(records["tally"]).shape), where=willing > 0
    )
    assigned = np.flatnonzero((begin <= roster.rows) & (roster.rows < end))
    each[roster.rows[assigned] - begin, 1] = 0
    later = np.cumsum(np.pad(each[:, 0] - each[:, 1], ((0, 1), (0, 0), (0, 0)))[::-1], axis=0)[::-1]
    moved = np.zeros((4, len(group)))
    moved[: BILL + 1] = later[np.clip(roster.joined - begin, 0, len(records)), :, group].T

    extra, (dear, cheap) = surcharges(timeline, records), np.zeros((2, len(group)), np.int32)
    for row, tariffs in ((roster.rows[at] - begin, roster.tariffs[at]) for at in assigned):
        if (tariffs != default).any():
            dear += tariffs > default
            cheap += tariffs < default
            if timeline.structure.billed:
                moved[BILL] -= extra[row, group, tariffs]
    moved[DEAR_TIME] -= dear
    moved[DEAR_TURNS], moved[CHEAP_TURNS] = dear, cheap
    return moved


def settle(timeline: Timeline, roster: Roster, row: int) -> None:
    """Fold the rows before `row` into the totals."""
    if row > roster.settled:
        roster.totals += movements(timeline, roster, int(roster.settled), row)
        kept, roster.settled = roster.rows >= row, np.array(row)
        roster.rows, roster.asked, roster.tariffs = roster.rows[kept], roster.asked[kept], roster.tariffs[kept]


def enrol(roster: Roster, ids: np.ndarray, group: np.ndarray, row: int, default: int) -> Int[np.ndarray, " listed"]:
    """The places of these customers. A new one has earned nothing, and joins the line at the group's usual turn."""
    order = np.argsort(ids)
    if not np.array_equal(ids[order], roster.ids) and len(new := order[~np.isin(ids[order], roster.ids)]):
        totals, at = np.zeros((4, len(new))), np.searchsorted(roster.ids, ids[new])
        for number in np.unique(group[new]):
            if (others := roster.listed & (roster.group == number)).any():
                totals[DEAR_TURNS:, group[new] == number] = np.median(roster.totals[DEAR_TURNS:, others], axis=1)[
                    :, None
                ]
        joined = row if len(roster.ids) else int(roster.settled)
        fresh: dict[str, Any] = {
            "ids": ids[new],
            "group": 0,
            "listed": False,
            "joined": joined,
            "totals": totals,
            "tariffs": default,
        }
        for name, values in fresh.items():
            setattr(roster, name, np.insert(getattr(roster, name), at, values, axis=-1))
    places = np.empty(len(ids), int)
    places[order] = np.searchsorted(roster.ids, ids[order])
    roster.listed[:] = False
    roster.listed[places], roster.group[places] = True, group
    return places
